// One pane: the stack that it has open, and the slice of it that is on the screen.

import { stackTitle } from "./captions.js";
import { isBeyond, isOnSlice, length, nearestSlice, pixelOf, pointAt } from "./geometry.js";
import { BLANK, Painter } from "./painter.js";
import { Slices, explain } from "./slices.js";
import { seriesTitle } from "./study.js";

const LOADING_AFTER_MS = 400;
const ctWindow = { level: 40, width: 400 }; // one for both panes, so that their greys compare

function chooseStack(stacks, { label, instanceUid, stackNumber }) {
  const holding = (fits) => stacks.find((stack) => stack.outlines.some((o) => o.own && fits(o)));
  return (
    stacks.find((stack) => stack.images.some(([uid]) => uid === instanceUid)) ??
    (stackNumber === undefined ? null : stacks.at(stackNumber)) ??
    holding((o) => o.label === label) ??
    holding(() => true) ??
    stacks.reduce((a, b) => (b.numbers.length > a.numbers.length ? b : a))
  );
}

export class Pane {
  #opening = 0;
  #wanted = null;

  /** Its elements' ids begin with `prefix`. `redraw` is called when it has something new to show. */
  constructor(prefix, redraw) {
    this.part = (name) => document.getElementById(prefix + name);
    [this.root, this.canvas] = ["pane", "slice"].map(this.part);
    this.painter = new Painter(this.canvas);
    this.slices = new Slices(redraw);
    new ResizeObserver(redraw).observe(this.canvas);
  }

  /** Returns whether it opened: it may fail, or be overtaken by a later call. */
  async open(study, seriesUid, choice = {}) {
    const opening = ++this.#opening;
    const isOvertaken = () => opening !== this.#opening;
    if (study !== this.study) this.part("series").replaceChildren();
    this.study = study;
    if (seriesUid !== this.at?.seriesUid || study !== this.at?.study) this.#blank("Loading the images…");
    let series;
    try {
      await study.load();
      if (isOvertaken()) return false;
      seriesUid ||= study.best(choice.beside);
      this.part("series").replaceChildren(...study.series.map((row) => new Option(seriesTitle(row), row.uid)));
      this.part("series").value = seriesUid;
      series = await study.describe(seriesUid);
    } catch (error) {
      if (!isOvertaken()) explain(this.part("trouble"), error);
      return false;
    }
    if (isOvertaken()) return false;
    const { stacks, stamp, lacking, elsewhere } = series;
    if (elsewhere[choice.label]) return this.open(study, elsewhere[choice.label], { label: choice.label });
    const stack = chooseStack(stacks, choice);
    const number = stacks.indexOf(stack);
    // A reformat stays one from phase to phase; otherwise a series opens as it was acquired.
    const before = choice.like ?? this.last;
    const plane = before?.stack.plane === stack.plane ? before.plane : stack.plane;
    const urlOf = (view, index) => study.sliceUrl(seriesUid, stamp, number, view, index);
    const frame = stack.frame_of_reference || seriesUid;
    this.at = this.last = { study, seriesUid, stack, frame, plane, urlOf, lacking };
    this.part("stack").replaceChildren(...stacks.map((each) => new Option(stackTitle(each))));
    Object.assign(this.part("stack"), { hidden: stacks.length < 2, selectedIndex: number });
    this.#wanted = null;
    return true;
  }

  get view() {
    return this.at.stack.views[this.at.plane];
  }

  get window() {
    const { stack, slice } = this.shown;
    if (stack.modality === "CT") return ctWindow;
    if (!stack.window) {
      const sorted = slice.levels.filter((level) => level !== BLANK).sort();
      stack.bright = Math.max(slice.low + slice.step * (sorted[Math.floor(0.998 * sorted.length)] ?? 0), 1e-3);
      stack.window = { level: stack.bright / 2, width: stack.bright };
    }
    return stack.window;
  }

  /** The scale at which the whole slice fits. */
  get fitPxPerMm() {
    const { columns, rows, right, down } = this.view;
    return Math.min(this.canvas.clientWidth / (columns * length(right)), this.canvas.clientHeight / (rows * length(down)));
  }

  /** Shows the slice nearest to a point. */
  goTo(point) {
    if (!this.at) return;
    const { view, at } = this;
    const [index, count] = [nearestSlice(view, point), view.origins.length];
    const direction = Math.sign(index - this.index) || 1;
    Object.assign(this, { point, index });
    this.isBeyond = isBeyond(view, point);
    Object.assign(this.part("slider"), { max: count - 1, value: index });
    const { plane } = at;
    if (this.#wanted === at.urlOf(plane, index)) return;
    this.#wanted = at.urlOf(plane, index);
    this.slices.want((n) => at.urlOf(plane, n), index, count, direction);
  }

  pointAt(screen) {
    return pointAt(this.shown.view, this.shown.index, this.painter.toPixel(screen));
  }

  pixelOf(point) {
    return pixelOf(this.shown.view, this.shown.index, point);
  }

  /** Whether a place, which names its series and point, is on the slice that is shown. */
  shows({ series_uid: seriesUid, point }) {
    const { study, frame, view, index } = this.shown;
    const isComparable = seriesUid === this.shown.seriesUid || study.frameOf(seriesUid) === frame;
    return isComparable && isOnSlice(view, index, point);
  }

  /** Returns whether there is a slice. Until the wanted one is here, the last stays, under its own number. */
  takeSlice() {
    if (!this.at || !this.#wanted) return false;
    const [{ view, index }, url] = [this, this.#wanted];
    const [slice, failure] = [this.slices.get(url), this.slices.failure(url)];
    const trouble = this.part("trouble");
    clearTimeout(this.loading);
    if (slice) {
      this.shown = { ...this.at, view, index, slice, url };
      trouble.replaceChildren();
    } else if (failure) {
      this.#clear();
      if (failure !== this.failure) explain(trouble, failure);
    } else {
      if (this.shown && this.shown.view !== view) this.#clear();
      this.loading = setTimeout(() => (trouble.textContent = "Loading…"), LOADING_AFTER_MS);
    }
    this.failure = failure;
    return Boolean(this.shown);
  }

  #blank(message) {
    clearTimeout(this.loading);
    this.at = null;
    this.#clear();
    this.part("stack").hidden = true;
    this.part("trouble").textContent = message;
  }

  #clear() {
    this.shown = null;
    this.painter.clear();
    for (const text of this.root.querySelectorAll(".stage p:not(.trouble)")) text.replaceChildren();
  }
}
