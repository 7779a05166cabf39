// The report and outcome that the form gives. Only one that is on the screen can be signed.

import { path, post } from "./drafts.js";
import { explain } from "./slices.js";
import { diagnosisOf, start, subjects, verdicts } from "./verdicts.js";

const PAUSE_MS = 150;
const panel = document.getElementById("preview");
const part = (selector) => panel.querySelector(selector);
const asked = () => JSON.stringify(verdicts());
// The page comes with the report of a reader who agrees, which is what an untouched form gives.
let shown = start.ifAgreed && { verdicts: asked(), report: start.ifAgreed };
let timer;

/** Null while the form has changed since. */
export const shownReport = () => (shown?.verdicts === asked() ? shown.report : null);

function lacking() {
  const needed = (field) => field.closest(".added") || !field.matches(".diagnosis");
  return subjects().find((subject) => [...subject.querySelectorAll(":invalid")].some(needed));
}

function draw() {
  const report = shownReport();
  const isPartial = subjects().some((subject) => !diagnosisOf(subject).value);
  panel.ariaBusy = false;
  part("h2").className = report.urgent ? "bad" : "";
  part("h2").textContent = `${isPartial ? "If you agree" : "You sign"}: ${report.urgent ? "URGENT, " : ""}${report.outcome}`;
  part("#queries").hidden = !report.queries.length;
  part("#queries p").textContent = report.queries.map((query) => `${query}.`).join("\n");
  const text = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
  const sections = report.sections.map(([heading, lines]) => [text("h3", heading), ...lines.map((line) => text("p", line))]);
  part("#report").replaceChildren(...sections.flat().slice(1));
  for (const subject of subjects()) {
    const byRule = report.by_rule[subject.dataset.label] ?? "no lesion";
    subject.querySelector(".outcome option").textContent = `By the rules: ${byRule}`;
  }
}

function blank(heading) {
  Object.assign(part("h2"), { textContent: heading, className: "quiet" });
  part("#report").replaceChildren();
  part("#queries").hidden = true;
  panel.ariaBusy = false;
}

async function load() {
  const sent = asked();
  try {
    const report = await (await post(`/api/v1${path}/preview`, { verdicts: JSON.parse(sent) })).json();
    if (sent !== asked()) return;
    shown = { verdicts: sent, report };
    draw();
  } catch (error) {
    if (sent !== asked()) return;
    blank("No report");
    explain(part("#report"), error);
    const entries = subjects().find((subject) => subject.dataset.label === error.field)?.querySelector(".choice");
    entries?.before(Object.assign(document.createElement("p"), { className: "fault", textContent: part("#report").textContent }));
  }
}

export function updatePreview() {
  clearTimeout(timer);
  document.querySelector(".subject .fault")?.remove();
  panel.hidden = !subjects().length;
  if (panel.hidden) return;
  const incomplete = lacking();
  if (shownReport() && !incomplete) return draw();
  shown = null;
  part("#confirmed").checked = false;
  if (incomplete) return blank(`Complete ${incomplete.dataset.label} to see the report`);
  panel.ariaBusy = true;
  timer = setTimeout(load, PAUSE_MS);
}
