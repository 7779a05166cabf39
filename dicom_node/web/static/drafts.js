// What is entered is saved on the node, for this reader alone. Until it is, this tab keeps it.

import { request } from "./slices.js";
import { comment, entries, fill, form, start } from "./verdicts.js";

const TIMEOUT_MS = 60_000;
const { study, user } = form.dataset;
const key = `draft ${user} ${study}`;
let saving = Promise.resolve();
let known = 0; // the number of the newest draft that this tab has made or taken

export const path = `/cases/${encodeURIComponent(study)}`;

export function post(url, body) {
  const token = document.querySelector("meta[name=csrf-token]").content;
  return request(url, {
    method: "POST",
    headers: { "Content-Type": "application/json", "X-CSRF-Token": token },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
}

/** One request at a time, of the newest draft. */
export function saveDraft() {
  saving = saving.then(async () => {
    const unsaved = sessionStorage.getItem(key);
    if (!unsaved) return;
    await post(`${path}/draft`, JSON.parse(unsaved));
    if (sessionStorage.getItem(key) === unsaved) sessionStorage.removeItem(key);
  }).catch(() => {}); // it is tried again with the next edit, or the next look at the case
  return saving;
}

export function keepDraft() {
  known = Math.max(Date.now(), known + 1); // it rises even if another workstation's clock is ahead
  sessionStorage.setItem(key, JSON.stringify({ number: known, basis: start.basis, fields: entries(), comment: comment.value }));
  saveDraft();
}

export const dropDraft = () => sessionStorage.removeItem(key);

/** Verdicts come back only on the same findings and readings. A comment is never lost. */
function apply(draft) {
  known = draft.number;
  const holds = draft.basis === start.basis;
  if (holds) fill(draft.fields);
  if (comment && (holds || !start.comment)) {
    comment.value = draft.comment;
  } else if (draft.comment && draft.comment !== start.comment) {
    document.querySelector("#unsent q").textContent = draft.comment;
    document.getElementById("unsent").hidden = false;
  }
}

export function restoreDraft() {
  const unsaved = JSON.parse(sessionStorage.getItem(key));
  const draft = unsaved?.number > (start.draft?.number ?? 0) ? unsaved : start.draft;
  if (draft) apply(draft);
}

/** The case's status. `isTakenOver`: the form now shows a draft that another tab saved. */
export async function refresh() {
  await saveDraft();
  const status = await (await request(`${path}/status`, { signal: AbortSignal.timeout(TIMEOUT_MS) })).json();
  const { draft } = status;
  const isTakenOver = draft?.basis === start.basis && draft.number > known;
  if (isTakenOver) apply(draft);
  return { ...status, isTakenOver };
}
