// The verdict form. What is entered is kept in this tab until it is recorded or the user signs out.

import { leaveNotice } from "./notice.js";
import { request, explain } from "./slices.js";

const TIMEOUT_MS = 60_000;
const form = document.getElementById("case");
const { study, version, action, user } = form.dataset;
const comment = document.getElementById("comment");
const fields = [...form.querySelectorAll(".subject :is(input, select)")];
const draftKey = `draft ${user} ${study}`;

export const subjects = [...form.querySelectorAll(".subject")];
export const diagnosisOf = (subject) => subject.querySelector(".diagnosis");

const valueOf = (field) => (field.dataset.measurement ? Number(field.value.replace(",", ".")) : field.value);
const isCorrected = (field) =>
  valueOf(field) !== (field.dataset.measurement ? Number(field.dataset.node) : field.dataset.node);

function mark() {
  for (const subject of subjects.filter(diagnosisOf)) {
    const select = diagnosisOf(subject);
    const buttons = [...subject.querySelectorAll(".verdict button")];
    for (const button of buttons) button.setAttribute("aria-pressed", button.value === select.value);
    select.classList.toggle("chosen", Boolean(select.value));
    subject.classList.toggle("rejected", select.value === "no lesion");
    for (const field of subject.querySelectorAll("[data-node]")) {
      field.classList.toggle("corrected", isCorrected(field));
      // A corrected item is unfolded, so that nothing hidden is signed.
      if (isCorrected(field)) field.closest("details")?.setAttribute("open", "");
    }
  }
}

function keepDraft() {
  const draft = { version, action, comment: comment.value, values: fields.map((field) => field.value) };
  sessionStorage.setItem(draftKey, JSON.stringify(draft));
  mark();
}

/** Verdicts come back only for the same findings and role. The comment comes back in any case. */
function restoreDraft() {
  const draft = JSON.parse(sessionStorage.getItem(draftKey));
  if (!draft) return;
  if (draft.version === version && draft.action === action) {
    fields.forEach((field, n) => (field.value = draft.values[n]));
  }
  if (comment) {
    comment.value = draft.comment;
  } else if (draft.comment) {
    document.querySelector("#unsent q").textContent = draft.comment;
    document.getElementById("unsent").hidden = false;
  }
}

function verdictOn(subject) {
  const [diagnosis, grade = null] = diagnosisOf(subject).value.split(", ");
  const corrections = (kind) =>
    Object.fromEntries(
      [...subject.querySelectorAll(`[data-${kind}]`)]
        .filter((field) => diagnosis !== "no lesion" && isCorrected(field))
        .map((field) => [field.dataset[kind], valueOf(field)]),
    );
  return { diagnosis, grade, measurements: corrections("measurement"), criteria: corrections("criterion") };
}

function send() {
  const entry = { version: Number(version), comment: comment.value };
  if (action !== "flag") {
    entry.role = action;
    entry.verdicts = Object.fromEntries(subjects.map((subject) => [subject.dataset.label, verdictOn(subject)]));
  }
  return request(`/api/v1/cases/${encodeURIComponent(study)}/${action === "flag" ? "flag" : "readings"}`, {
    method: "POST",
    headers: {
      "Content-Type": "application/json",
      "X-CSRF-Token": document.querySelector("meta[name=csrf-token]").content,
    },
    body: JSON.stringify(entry),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
}

async function sign(button) {
  button.disabled = true;
  try {
    const { state, outcome, next_study_uid: next } = await (await send()).json();
    sessionStorage.removeItem(draftKey);
    if (action === "flag") {
      leaveNotice("The study is flagged, and waits for two readings.");
      return location.reload();
    }
    const fate = { open: "waits for a second reader", arbitration: "goes to a senior" }[state];
    leaveNotice(`Signed. The previous case ${fate ?? `is closed: ${outcome}`}.`, location.pathname);
    location.assign(next ? `/cases/${encodeURIComponent(next)}` : "/worklist");
  } catch (error) {
    keepDraft();
    const refusal = document.getElementById("refusal");
    // Without a response, it may have been recorded all the same.
    explain(refusal, error, `Your entries are kept${error.status ? "" : ", also if you load the page again"}.`);
    refusal.hidden = button.disabled = false;
  }
}

export function choose(subject, value) {
  if (!subject?.querySelector(`.verdict button[value="${value}"]`)) return false;
  diagnosisOf(subject).value = value;
  keepDraft();
  return true;
}

export function submit() {
  const button = document.getElementById("sign");
  if (button && !button.disabled && form.reportValidity()) sign(button);
}

restoreDraft();
mark();
form.addEventListener("submit", (event) => event.preventDefault()); // Enter in a field signs nothing
if (action) {
  form.addEventListener("input", keepDraft);
  Object.assign(document.getElementById("sign"), { type: "button", disabled: false, onclick: submit });
}
