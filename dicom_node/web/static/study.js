// One study's series, as the node describes them. Each answer is fetched once.

import { request } from "./slices.js";

/** The node's own judgement of a phase comes before the tags'. */
export function phaseName(judged, tagged, modality) {
  if (judged || modality !== "CT") return judged || tagged;
  return tagged && `${tagged} (by its tags)`;
}

export function seriesTitle({ number, phase, tags, description, modality, analysed }) {
  const kind = tags.is_scout ? "scout" : phaseName(phase, tags.phase, modality);
  const named = description.toLowerCase() === (phase || tags.phase).toLowerCase() && kind ? "" : description || modality;
  return `${number}: ${[kind, named, analysed && "analysed"].filter(Boolean).join(" · ")}`;
}

export class Study {
  #answers = new Map();
  series = [];
  landmarks = [];

  /** `matches` has, by the label of each of the case's lesions, the same lesion in this study. */
  constructor(path, version, title, matches = {}) {
    Object.assign(this, { path, version, title, matches });
  }

  async #get(path) {
    if (!this.#answers.has(path)) {
      this.#answers.set(path, await (await request(`${path}?version=${this.version}`)).json());
    }
    return this.#answers.get(path);
  }

  async load() {
    Object.assign(this, await this.#get(this.path));
  }

  describe(seriesUid) {
    return this.#get(`${this.path}/${encodeURIComponent(seriesUid)}`);
  }

  sliceUrl(seriesUid, stamp, stackNumber, plane, index) {
    const path = `${this.path}/${encodeURIComponent(seriesUid)}/${stackNumber}/${plane}/${index}`;
    return `${path}?version=${this.version}&stamp=${stamp}`;
  }

  row(seriesUid) {
    return this.series.find(({ uid }) => uid === seriesUid);
  }

  /** Patient coordinates mean the same in all series of one frame of reference. */
  frameOf(seriesUid) {
    return this.row(seriesUid)?.tags.frame_of_reference || seriesUid;
  }

  /** The series to start on: a stack of slices, and as like the one beside it as may be. */
  best(beside) {
    const phaseOf = (row) => row.phase || row.tags.phase;
    const rank = (row) => [
      row.tags.is_stack,
      row.uid !== beside?.uid,
      row.modality === beside?.modality,
      row.analysed,
      Boolean(beside && phaseOf(row)) && !this.row(beside.uid) && phaseOf(row) === phaseOf(beside),
      row.images,
    ];
    const better = (a, b) => rank(b).map((value, n) => value - rank(a)[n]).find(Boolean) ?? 0;
    return [...this.series].sort(better)[0]?.uid;
  }

  /** The next series in this direction that is no scout, single image or document. */
  after(seriesUid, by) {
    const inOrder = by > 0 ? this.series : [...this.series].reverse();
    const next = inOrder.indexOf(this.row(seriesUid)) + 1;
    return [...inOrder.slice(next), ...inOrder.slice(0, next)].find(({ tags }) => tags.is_stack)?.uid;
  }
}
