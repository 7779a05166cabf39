// Signing or flagging a case, and saying when the page is out of date.

import { dropDraft, keepDraft, path, post, refresh, restoreDraft, saveDraft } from "./drafts.js";
import { leaveNotice } from "./notice.js";
import { shownReport, updatePreview } from "./preview.js";
import { SignedOut, explain } from "./slices.js";
import { comment, fill, form, mark, start, subjects, verdicts } from "./verdicts.js";

const REFRESH_MS = 2000;
const BUTTONS = { reading: "Sign", arbitration: "Decide and sign", correction: "Sign a correction", flag: "Flag for reading" };
const element = (id) => document.getElementById(id);
const button = element("sign");
const version = Number(form.dataset.version);
/** To add a lesion to a routine study is to read it. */
const action = () => (form.dataset.action === "flag" && subjects().length ? "reading" : form.dataset.action);

export function hint(text) {
  if (button) Object.assign(element("hint"), { textContent: text, hidden: !text });
}

function redraw() {
  mark();
  if (!button) return;
  comment.required = action() === "flag";
  comment.placeholder = comment.required ? "Where should readers look? Press c" : "Comment for the signed report: press c";
  button.firstElementChild.textContent = BUTTONS[action()];
  updatePreview();
}

async function send() {
  const entry = { version, comment: comment.value };
  const reading = action() !== "flag" && {
    role: action(),
    verdicts: verdicts(),
    confirmed: element("confirmed").checked,
    readings_seen: Number(form.dataset.readings),
    previewed: shownReport().digest,
  };
  await saveDraft(); // or it could land after the reading, and outlive it
  return (await post(`/api/v1${path}/${reading ? "readings" : "flag"}`, { ...entry, ...reading })).json();
}

async function sign() {
  button.disabled = true;
  try {
    const { state, outcome, next_study_uid: next } = await send();
    dropDraft();
    if (action() === "flag") {
      leaveNotice("The study is flagged, and waits for two readings.");
      return location.reload();
    }
    const fate = { open: "waits for a second reader", arbitration: "goes to a senior" }[state];
    leaveNotice(`Signed. The previous case ${fate ?? `is closed: ${outcome}`}.`, location.pathname);
    location.assign(next ? `/cases/${encodeURIComponent(next)}` : "/worklist");
  } catch (error) {
    // Without a response, it may have been recorded all the same.
    explain(element("refusal"), error, `Your entries are kept${error.status ? "" : ", also if you load the page again"}.`);
    element("refusal").hidden = button.disabled = false;
  }
}

export function submit() {
  if (!button || button.disabled || !form.reportValidity()) return;
  if (action() === "flag") return sign();
  if (!shownReport()) {
    updatePreview();
    return hint("Nothing is signed yet. Check the report above, then sign.");
  }
  if (shownReport().queries.length && !element("confirmed").checked) {
    element("confirmed").focus();
    return hint("Nothing is signed yet. Correct the values above, or confirm them.");
  }
  sign();
}

function sayOutdated(text) {
  const line = element("outdated");
  if (line.firstChild?.data !== text) {
    line.replaceChildren(text, Object.assign(document.createElement("a"), { href: path, text: "Open the case again" }));
  }
  line.hidden = !text;
}

async function watch() {
  if (document.hidden || button?.disabled) return;
  try {
    const status = await refresh();
    if (button?.disabled) return; // it is this reader's own signature that changes the case
    if (status.isTakenOver) {
      redraw();
      hint("The form now shows what you entered in another tab.");
    }
    const changed = status.basis === start.basis ? "" : "A reading has come or changed since you opened this case. ";
    sayOutdated(status.version === version ? changed : `Version ${status.version} of the results has come. `);
    const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
    const alert = (text) => Object.assign(document.createElement("p"), { className: "alert warn", textContent: sentence(text) });
    element("notices").replaceChildren(...status.notices.map(alert));
  } catch (error) {
    if (!(error instanceof SignedOut)) return;
    explain(element("outdated"), error);
    element("outdated").hidden = false;
  }
}

export function openForm() {
  fill(start.fields);
  if (comment) comment.value = start.comment;
  restoreDraft();
  redraw();
  form.addEventListener("submit", (event) => event.preventDefault()); // Enter in a field signs nothing
  if (button) {
    form.addEventListener("input", () => {
      redraw();
      hint("");
      keepDraft();
    });
    Object.assign(button, { type: "button", disabled: false, onclick: submit });
  }
  document.addEventListener("visibilitychange", watch);
  addEventListener("focus", watch);
  const repeat = () => setTimeout(() => watch().then(repeat), REFRESH_MS);
  repeat();
}
