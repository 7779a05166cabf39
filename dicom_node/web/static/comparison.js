// The second pane: which study it shows, and the shift that keeps it at the first pane's place.

import { align } from "./alignment.js";
import { plus } from "./geometry.js";
import { Study } from "./study.js";

const element = (id) => document.getElementById(id);

export class Comparison {
  #studies = new Map();
  #adjustments = new Map(); // the reader's, for each pair of frames of reference and alignment
  #key;
  shift = [0, 0, 0];

  constructor(caseUid, current) {
    this.#studies.set(caseUid, current);
    this.options = [...element("second-study").options];
    for (const { value, dataset } of this.options.filter((option) => option.value !== caseUid)) {
      const path = `/cases/${encodeURIComponent(caseUid)}/priors/${encodeURIComponent(value)}/series`;
      this.#studies.set(value, new Study(path, dataset.version, dataset.title, JSON.parse(dataset.matches)));
    }
  }

  /** The study with this UID if it is offered; else the newest prior with images, or the case's own. */
  choose(studyUid) {
    const option = this.options.find(({ value }) => value === studyUid) ?? this.options.find(({ dataset }) => "preferred" in dataset);
    option.selected = true;
    return this.#studies.get(option.value);
  }

  get isUnlinked() {
    return element("adjust").getAttribute("aria-pressed") === "true";
  }

  /** `first` and `second` are what the panes have open. */
  align(first, second, lesion) {
    const status = element("alignment");
    element("realign").hidden = true;
    if (!first || !second) return status.replaceChildren();
    const { by, shift } = align(first, second, lesion);
    this.#key = JSON.stringify([first.frame, second.frame, shift]);
    const adjustment = this.#adjustments.get(this.#key);
    this.shift = plus(shift, adjustment ?? [0, 0, 0]);
    const linked = adjustment ? "Aligned by hand" : by ? `Aligned by ${by}` : "Not aligned: unlink and adjust";
    status.textContent = this.isUnlinked ? "Unlinked: move one pane" : linked;
    status.classList.toggle("warn", this.isUnlinked || !(by || adjustment));
    element("realign").hidden = !adjustment;
  }

  adjust(mm) {
    this.#adjustments.set(this.#key, plus(this.#adjustments.get(this.#key) ?? [0, 0, 0], mm));
  }

  reset() {
    this.#adjustments.delete(this.#key);
  }
}
