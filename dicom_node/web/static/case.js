// The case page: it joins the viewer, the verdicts and the keys.

import { showNotice } from "./notice.js";
import { hint, openForm, submit } from "./signing.js";
import { addLesion, choose, diagnosisOf, edited, form, positionOf, subjects } from "./verdicts.js";
import { Viewer } from "./viewer.js";

const viewer = new Viewer(form.dataset.study, form.dataset.version);
const tell = (name, detail) => document.dispatchEvent(new CustomEvent(`viewer:${name}`, { detail }));
const hear = (name, listener) => document.addEventListener(`viewer:${name}`, ({ detail }) => listener(detail));
const rulerOffer = Object.assign(document.createElement("p"), { id: "ruler-offer", className: "small" });
let current;
let onScreen = [];
let withoutImages = null; // a finding whose images the node cannot show, so it is read in the PACS
let rulerMm = null;
let reachedByKey = null; // the list that keys may change
let typedIn = null;

/** The last ruler can go into any size of the current finding. */
function offerRuler() {
  const sizes = rulerMm && current ? [...current.querySelectorAll("[data-unit=mm]:enabled")] : [];
  const buttons = sizes.map((field) => {
    const onclick = () => {
      field.value = rulerMm.toFixed(field.dataset.decimals);
      edited();
      viewer.canvas.focus();
    };
    return Object.assign(document.createElement("button"), { type: "button", textContent: field.previousElementSibling.textContent, onclick });
  });
  if (!buttons.length) return rulerOffer.remove();
  rulerOffer.replaceChildren(`Use ${rulerMm.toFixed(1)} mm as`, ...buttons);
  current.querySelector(".measurements").after(rulerOffer);
}

function turnTo(subject) {
  current = subject;
  for (const each of subjects()) each.classList.toggle("current", each === current);
  offerRuler();
}

async function show(subject) {
  if (subject !== current) turnTo(subject);
  if (subject?.place) return tell("goto", positionOf(subject.place));
  await viewer.find(subject?.dataset ?? {});
  if (subject === current) withoutImages = viewer.first.at ? null : subject;
}

function bringUp(subject) {
  show(subject);
  subject?.querySelector(".heading").scrollIntoView({ block: subjects().length > 1 ? "start" : "nearest" });
}

/** After a verdict by key, the next lesion without one comes up. */
function moveOn() {
  const next = subjects().find((subject) => diagnosisOf(subject)?.value === "");
  if (next && next !== current) bringUp(next);
  else current.querySelector(".verdict").scrollIntoView({ block: "nearest" });
  viewer.canvas.focus();
}

/** Whether a verdict's key may act on the current finding. If not, it says why. */
function mayJudge() {
  if (!current?.isConnected || !diagnosisOf(current)) return false;
  const { label } = current.dataset;
  const isSeen = onScreen.includes(label) || (current === withoutImages && !viewer.first.at);
  hint(isSeen ? "" : `${label} is not on the screen, so that key did nothing. Press f to go to it, or use its buttons.`);
  return isSeen;
}

const KEYS = {
  a: () => mayJudge() && choose(current, "agree") && moveOn(),
  n: () => mayJudge() && choose(current, "no lesion") && moveOn(),
  d: () => mayJudge() && (reachedByKey = diagnosisOf(current)).focus(),
  f: () => show(current),
  j: () => bringUp(subjects()[subjects().indexOf(current) + 1] ?? current),
  k: () => bringUp(subjects()[subjects().indexOf(current) - 1] ?? current),
};

/** Whether a form control may have this key, which could also be meant for the images. */
function takes(control, key) {
  if (control.matches("[data-measurement]")) return key.length > 1 || /[\d.,-]/.test(key);
  // A closed list changes with an arrow or a letter, so it must have been reached by `d` or Tab.
  if (control.matches("#case select")) return control === reachedByKey || !/^(\S|Arrow.*|Page.*|Home|End)$/.test(key);
  return true;
}

addEventListener("keydown", (event) => {
  const { target } = event;
  // Caps Lock changes nothing; Shift does.
  const key = event.key.length === 1 && !event.shiftKey ? event.key.toLowerCase() : event.key;
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) {
    if (!event.repeat) submit();
  } else if (event.ctrlKey || event.metaKey || event.altKey) {
    return;
  } else if (key === "Enter" && target.matches(".diagnosis") && target.value) {
    moveOn();
  } else if (key === "Escape" || (key === "Enter" && target.matches("input"))) {
    viewer.canvas.focus();
  } else if (target.matches("input:not([type=range]), select, textarea")) {
    if (takes(target, key)) return;
    viewer.canvas.focus();
  } else if (target.matches("#preview") && /^(Arrow|Page)/.test(key)) {
    return;
  } else if (Object.hasOwn(KEYS, key)) {
    if (!event.repeat) KEYS[key](); // a held key must not judge lesions that were not seen
  } else if (!viewer.press(key)) {
    const control = document.querySelector(`[data-press="${CSS.escape(key)}"]`);
    if (!control) return;
    if (control.matches("button")) control.click();
    else control.focus();
  }
  event.preventDefault();
});

form.addEventListener("keyup", ({ key, target }) => key === "Tab" && (reachedByKey = target));
form.addEventListener("input", ({ target }) => (typedIn = target));
form.addEventListener("focusout", () => (reachedByKey = typedIn = null));
form.addEventListener("change", ({ target }) => {
  if (target.matches(".outcome") && target.value && target !== reachedByKey) target.nextElementSibling.focus();
  else if (target.matches("select") && target !== reachedByKey) viewer.canvas.focus();
});
form.addEventListener("focusin", ({ target }) => {
  const subject = target.closest(".subject");
  if (subject && subject !== current) show(subject);
});
form.addEventListener("click", ({ target }) => {
  const [button, subject] = [target.closest("button"), target.closest(".subject")];
  if (button?.matches("#add")) tell("pick");
  if (button?.matches(".show")) show(subject);
  if (button?.matches(".verdict button")) choose(subject, button.value);
  if (button?.matches(".remove")) {
    subject.remove();
    turnTo(subjects()[0]);
    edited();
  }
});

// When the pointer returns to the images, keys control the viewer again. A list keeps them until it has
// changed, or the first letter of a diagnosis would act as a verdict's key.
const images = document.getElementById("viewer");
const leaveForm = (isDone) => {
  const control = document.activeElement;
  if (control.matches("#case :is(select, [data-measurement])") && isDone(control)) viewer.canvas.focus();
};
images.addEventListener("wheel", () => leaveForm(() => true), { passive: true });
images.addEventListener("pointermove", () => leaveForm((control) => control === typedIn || control.matches("input")));

hear("shown", ({ labels }) => (onScreen = labels));
hear("measured", ({ mm }) => {
  rulerMm = mm;
  offerRuler();
  rulerOffer.scrollIntoView({ block: "nearest" });
});
hear("picked", ({ series_uid, instance_uid, series_number, image_number, frame, point }) => {
  const image = { series_uid, instance_uid, series_number: String(series_number), image_number: String(image_number) };
  turnTo(addLesion({ instance_uid, frame, point, image }));
  edited();
  current.scrollIntoView({ block: "nearest" });
  viewer.canvas.focus();
});

// The Back button must not bring up a form that was signed already.
addEventListener("pageshow", (event) => event.persisted && location.reload());

openForm();
showNotice();
show(subjects()[0]);
