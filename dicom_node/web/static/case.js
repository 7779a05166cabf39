// The case page: it joins the viewer, the verdicts and the keys.

import { showNotice } from "./notice.js";
import { choose, diagnosisOf, subjects, submit } from "./verdicts.js";
import { Viewer } from "./viewer.js";

const { study, version } = document.getElementById("case").dataset;
const viewer = new Viewer(study, version);
let current = subjects[0];

function turnTo(subject) {
  current = subject;
  for (const each of subjects) each.classList.toggle("current", each === current);
}

function show(subject) {
  turnTo(subject);
  viewer.find(subject?.dataset ?? {});
}

function bringUp(subject) {
  show(subject);
  subject?.querySelector(".heading").scrollIntoView({ block: subjects.length > 1 ? "start" : "nearest" });
}

/** After a verdict by key, the next lesion without one comes up. */
function moveOn() {
  const next = subjects.find((subject) => diagnosisOf(subject)?.value === "");
  if (next && next !== current) bringUp(next);
  else current.querySelector(".verdict").scrollIntoView({ block: "nearest" });
  viewer.canvas.focus();
}

const KEYS = {
  a: () => choose(current, "agree") && moveOn(),
  n: () => choose(current, "no lesion") && moveOn(),
  d: () => current && diagnosisOf(current)?.focus(),
  f: () => show(current),
  j: () => bringUp(subjects[subjects.indexOf(current) + 1] ?? current),
  k: () => bringUp(subjects[subjects.indexOf(current) - 1] ?? current),
};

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

for (const subject of subjects) {
  subject.addEventListener("focusin", () => subject !== current && show(subject));
  subject.querySelector(".show")?.addEventListener("click", () => show(subject));
  for (const button of subject.querySelectorAll(".verdict button")) {
    button.addEventListener("click", () => choose(subject, button.value));
  }
}

// When the pointer returns to the images, keys control the viewer again.
viewer.canvas.addEventListener("wheel", () => document.activeElement.matches("select") && viewer.canvas.focus());
// The Back button must not bring up a form that was signed already.
addEventListener("pageshow", (event) => event.persisted && location.reload());

showNotice();
show(current);
