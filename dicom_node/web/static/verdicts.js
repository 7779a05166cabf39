// The verdict form: a panel for each finding, and for each lesion that the reader adds.

export const form = document.getElementById("case");
export const start = JSON.parse(form.dataset.start);
export const comment = document.getElementById("comment");

export const subjects = () => [...form.querySelectorAll(".subject")];
export const addedLesions = () => subjects().filter((subject) => subject.place);
export const diagnosisOf = (subject) => subject.querySelector(".diagnosis");
/** For what a script changes, which the browser does not announce. */
export const edited = () => form.dispatchEvent(new Event("input"));

const fieldsOf = (subject, kind) => [...subject.querySelectorAll(`[data-${kind}]`)];
const valueOf = (field) => (field.dataset.measurement ? Number(field.value.replace(",", ".")) : field.value);
const isCorrected = (field) =>
  !field.value || !field.dataset.node || valueOf(field) !== (field.dataset.measurement ? Number(field.dataset.node) : field.dataset.node);

/** Brings the form's looks in line with its values. */
export function mark() {
  addedLesions().forEach((subject, n) => {
    subject.dataset.label = subject.querySelector("h2").textContent = `Added lesion ${n + 1}`;
    diagnosisOf(subject).ariaLabel = `Verdict on ${subject.dataset.label}`;
  });
  for (const subject of subjects().filter(diagnosisOf)) {
    const select = diagnosisOf(subject);
    const isRejected = select.value === "no lesion";
    for (const button of subject.querySelectorAll(".verdict button")) {
      button.setAttribute("aria-pressed", button.value === select.value);
    }
    select.classList.toggle("chosen", Boolean(select.value));
    subject.classList.toggle("rejected", isRejected);
    for (const field of subject.querySelectorAll("[data-node]")) {
      field.required = !isRejected;
      field.classList.toggle("corrected", isCorrected(field));
      // A corrected item is unfolded, so that nothing hidden is signed.
      if (isCorrected(field)) field.closest("details")?.setAttribute("open", "");
    }
    const [outcome, reason] = subject.querySelector(".choice").children;
    outcome.hidden = isRejected;
    outcome.classList.toggle("corrected", Boolean(outcome.value));
    reason.hidden = reason.disabled = isRejected || !outcome.value;
  }
  const marks = addedLesions().map(({ dataset, place }) => ({ label: dataset.label, ...positionOf(place) }));
  document.dispatchEvent(new CustomEvent("viewer:marks", { detail: marks }));
}

export const positionOf = ({ image, instance_uid, point }) => ({ series_uid: image.series_uid, instance_uid, point });

export function addLesion(place) {
  const template = document.getElementById("added");
  const subject = Object.assign(document.importNode(template.content.firstElementChild, true), { place });
  subject.querySelector(".where").textContent = `Series ${place.image.series_number}, image ${place.image.image_number}`;
  subject.querySelector(".part").value = place.part ?? "";
  template.before(subject);
  return subject;
}

/** By label, each shaped like a verdict, with `read` giving the value of a corrected field. */
function collect(read) {
  const entry = (subject) => {
    const [diagnosis, grade = null] = diagnosisOf(subject).value.split(", ");
    const corrections = (kind) =>
      Object.fromEntries(fieldsOf(subject, kind).filter(isCorrected).map((field) => [field.dataset[kind], read(field)]));
    const outcome = subject.querySelector(".outcome").value || null;
    return {
      diagnosis,
      grade,
      measurements: corrections("measurement"),
      criteria: corrections("criterion"),
      outcome,
      reason: outcome ? subject.querySelector(".reason").value : "",
      place: subject.place && { ...subject.place, part: subject.querySelector(".part").value || null },
    };
  };
  return Object.fromEntries(subjects().filter(diagnosisOf).map((subject) => [subject.dataset.label, entry(subject)]));
}

/** As they are typed, for `fill`. */
export const entries = () => collect((field) => field.value);

/** As they are sent. A finding that has no verdict yet is taken as the node gave it. */
export function verdicts() {
  const given = collect(valueOf);
  for (const subject of subjects().filter(diagnosisOf)) {
    const { label } = subject.dataset;
    given[label].diagnosis ||= subject.querySelector(".verdict button")?.value;
    if (given[label].diagnosis === "no lesion") given[label] = { diagnosis: "no lesion" };
  }
  return given;
}

/** A correction that is null leaves its field empty, for the reader to fill. */
export function fill(given) {
  if (!form.dataset.action) return;
  for (const subject of addedLesions()) subject.remove();
  for (const [label, entry] of Object.entries(given)) {
    const subject = entry.place ? addLesion(entry.place) : subjects().find((each) => each.dataset.label === label);
    if (!subject || !diagnosisOf(subject)) continue;
    diagnosisOf(subject).value = [entry.diagnosis, entry.grade].filter(Boolean).join(", ");
    for (const [kind, values] of [["measurement", entry.measurements], ["criterion", entry.criteria]]) {
      for (const field of fieldsOf(subject, kind)) {
        field.value = field.dataset[kind] in values ? (values[field.dataset[kind]] ?? "") : field.dataset.node;
      }
    }
    subject.querySelector(".outcome").value = entry.outcome ?? "";
    subject.querySelector(".reason").value = entry.reason ?? "";
  }
}

export function choose(subject, value) {
  if (!subject?.querySelector(`.verdict button[value="${value}"]`)) return false;
  diagnosisOf(subject).value = value;
  edited();
  return true;
}
