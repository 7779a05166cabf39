// The images of a case. One point in the patient is followed through every series and plane.

import { dot, length, middleOf, minus, nearestSlice, pixelOf, pointAt } from "./geometry.js";
import { BLANK, Painter } from "./painter.js";
import { Slices, request, explain } from "./slices.js";

// Level and width: in HU, and for MR as fractions of the bright end of the first slice shown.
const PRESETS = {
  CT: { Abdomen: [40, 400], Pancreas: [70, 220], Vessels: [150, 600], Bone: [450, 1800] },
  MR: { Auto: [0.5, 1], Brighter: [0.3, 0.6], Darker: [0.8, 1.6] },
};
const WHEEL_PX = 40; // a touchpad's travel for one slice
const PATIENCE_MS = 400;

const element = (id) => document.getElementById(id);
const isOn = (id) => element(id).getAttribute("aria-pressed") === "true";
const isGland = (outline) => /^Pancreas\b/.test(outline.label);
const capital = (word) => word[0].toUpperCase() + word.slice(1);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

export class Viewer {
  #series = new Map();
  #slices = new Slices(() => this.#redraw());
  #ctWindow = { level: 40, width: 400 };
  #zoom = 1;
  #opening = 0;

  constructor(studyUid, version) {
    this.base = `/cases/${encodeURIComponent(studyUid)}/series`;
    this.version = version;
    this.canvas = document.querySelector("#viewer canvas");
    this.painter = new Painter(this.canvas);
    new ResizeObserver(() => this.#draw()).observe(this.canvas);
    this.#listenToTools();
    this.#listenToPointer();
  }

  /** Opens a series: on the outline with this label, else at the point that is being looked at. */
  async open(seriesUid, { label, stackNumber } = {}) {
    const opening = ++this.#opening;
    element("series").value = seriesUid;
    const path = `${this.base}/${encodeURIComponent(seriesUid)}`;
    if (!this.#series.has(seriesUid)) {
      this.#blank();
      element("trouble").textContent = "Loading the images…";
      try {
        this.#series.set(seriesUid, await (await request(`${path}?version=${this.version}`)).json());
      } catch (error) {
        if (opening === this.#opening) explain(element("trouble"), error);
        return;
      }
    }
    if (opening !== this.#opening) return;
    const { stacks, stamp, lacking, elsewhere } = this.#series.get(seriesUid);
    if (elsewhere[label]) return this.open(elsewhere[label], { label });
    const holding = (fits) => stacks.find((stack) => stack.outlines.some((o) => o.own && fits(o)));
    const longest = stacks.reduce((a, b) => (b.numbers.length > a.numbers.length ? b : a));
    const stack = stacks[stackNumber] ?? holding((o) => o.label === label) ?? holding(() => true) ?? longest;
    const number = stacks.indexOf(stack);
    const before = this.last;
    // A reformat stays one from phase to phase; otherwise a series opens as it was acquired.
    const plane = before?.stack.plane === stack.plane ? before.plane : stack.plane;
    const urlOf = (view) => (index) => `${path}/${number}/${view}/${index}?version=${this.version}&stamp=${stamp}`;
    this.at = this.last = { stack, plane, urlOf, lacking };

    const outline = stack.outlines.find((each) => each.label === label);
    const space = stack.frame_of_reference || seriesUid;
    if (outline || space !== this.space) {
      const gland = stack.outlines[stack.outlines.length >> 1];
      this.point = (outline ?? gland)?.centre ?? middleOf(this.view);
      this.middle = this.#zoom > 1 ? this.point : null;
    }
    this.space = space;
    this.unmarked = outline ? null : label;
    element("stack").replaceChildren(...stacks.map((each) => new Option(each.part)));
    Object.assign(element("stack"), { hidden: stacks.length < 2, selectedIndex: number });
    if (before?.stack.modality !== stack.modality) this.#offerPresets();
    this.#go(nearestSlice(this.view, this.point));
  }

  /** Goes to a lesion: in the stack on the screen if it was outlined there, else in its series. */
  find({ series, outline: label, modality }) {
    const shown = element("series").value;
    const stack = this.at?.stack;
    const isHere = stack?.outlines.some((o) => o.own && o.label === label) && stack.modality === modality;
    if (isHere) return this.open(shown, { label, stackNumber: element("stack").selectedIndex });
    return series ? this.open(series, { label }) : this.open(shown);
  }

  get view() {
    return this.at.stack.views[this.at.plane];
  }

  get window() {
    return this.at.stack.modality === "CT" ? this.#ctWindow : this.at.stack.window;
  }

  /** Returns whether the key is one of the viewer's. */
  press(key) {
    const action = {
      ArrowUp: () => this.#step(-1),
      ArrowDown: () => this.#step(1),
      PageUp: () => this.#step(-10),
      PageDown: () => this.#step(10),
      "+": () => this.#zoomBy(1.3),
      "=": () => this.#zoomBy(1.3),
      "-": () => this.#zoomBy(1 / 1.3),
      0: () => this.#zoomBy(0),
      p: () => this.#nextSeries(1),
      P: () => this.#nextSeries(-1),
    }[key];
    action?.();
    return Boolean(action);
  }

  #nextSeries(by) {
    const [series, stacks] = [element("series"), element("stack")];
    const stackNumber = stacks.selectedIndex + by;
    if (this.at && stacks.options[stackNumber]) return this.open(series.value, { stackNumber });
    const { value } = series.options[(series.selectedIndex + by + series.length) % series.length];
    const known = this.#series.get(value);
    return this.open(value, { stackNumber: by < 0 && known ? known.stacks.length - 1 : 0 });
  }

  #step(by) {
    if (!this.at) return;
    const index = clamp(this.index + by, 0, this.view.origins.length - 1);
    const { normal, origins } = this.view;
    const away = dot(minus(origins[index], this.point), normal);
    this.point = this.point.map((mm, axis) => mm + away * normal[axis]);
    this.#go(index, Math.sign(by) || 1);
  }

  #go(index, direction = 1) {
    const count = this.view.origins.length;
    this.index = index;
    this.ruler = null;
    Object.assign(element("slider"), { max: count - 1, value: index });
    this.#slices.want(this.at.urlOf(this.at.plane), index, count, direction);
    this.#redraw();
  }

  #zoomBy(factor) {
    this.#zoom = clamp(this.#zoom * factor, factor ? 0.3 : 1, 12);
    if (!factor) this.middle = null;
    else if (this.#zoom > 1) this.middle ??= this.point;
    this.#redraw();
  }

  #offerPresets() {
    const buttons = Object.entries(PRESETS[this.at.stack.modality]).map(([name, [level, width]], n) => {
      const button = document.createElement("button");
      button.append(`${name} `, Object.assign(document.createElement("kbd"), { textContent: n + 1 }));
      button.dataset.press = n + 1;
      button.preset = () => {
        const unit = this.at.stack.bright ?? 1;
        return { level: level * unit, width: width * unit };
      };
      button.onclick = () => {
        if (this.shown) Object.assign(this.window, button.preset());
        this.#redraw();
      };
      return button;
    });
    element("presets").replaceChildren(...buttons);
  }

  #listenToTools() {
    const [series, stack, slider] = ["series", "stack", "slider"].map(element);
    series.onchange = () => this.open(series.value);
    stack.onchange = () => this.open(series.value, { stackNumber: stack.selectedIndex });
    slider.oninput = () => this.#step(slider.valueAsNumber - this.index);
    element("viewer").addEventListener("change", () => this.canvas.focus());
    element("plane").onclick = () => {
      if (!this.at) return;
      this.at.plane = this.#otherPlane() ?? this.at.plane;
      this.middle = this.#zoom > 1 ? this.point : null;
      this.#go(nearestSlice(this.view, this.point));
    };
    for (const id of ["lesions", "gland", "ruler"]) {
      element(id).onclick = () => {
        element(id).setAttribute("aria-pressed", !isOn(id));
        if (id === "ruler") this.ruler = null;
        this.#redraw();
      };
    }
  }

  #otherPlane() {
    return Object.keys(this.at.stack.views).find((plane) => plane !== this.at.plane);
  }

  #listenToPointer() {
    const { canvas, painter } = this;
    const pixel = (event) => painter.toPixel([event.offsetX, event.offsetY]);
    let travel = 0;
    let dragged = null;
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onwheel = (event) => {
      event.preventDefault();
      const px = event.deltaY * (event.deltaMode ? WHEEL_PX : 1);
      if (event.ctrlKey) return this.#zoomBy(1.003 ** -px);
      travel = px * travel > 0 ? travel + px : px;
      if (Math.abs(travel) < WHEEL_PX) return;
      this.#step(Math.sign(travel));
      travel = 0;
    };
    canvas.onpointerdown = (event) => {
      if (!this.shown) return;
      canvas.setPointerCapture(event.pointerId);
      dragged = { event, start: pixel(event), windows: event.button === 2 || event.shiftKey };
      // The other plane then goes through what was clicked.
      if (!dragged.windows && this.shown.view === this.view) this.point = pointAt(this.shown.view, this.shown.index, dragged.start);
    };
    canvas.onpointerup = canvas.onpointercancel = () => (dragged = null);
    canvas.onpointerleave = () => {
      this.pointer = null;
      this.#redraw();
    };
    canvas.onpointermove = (event) => {
      if (!this.shown) return;
      this.pointer = [event.offsetX, event.offsetY];
      if (dragged) {
        const moved = [event.offsetX - dragged.event.offsetX, event.offsetY - dragged.event.offsetY];
        dragged.event = event;
        if (dragged.windows) {
          this.window.level += (moved[1] * this.window.width) / 500;
          this.window.width = clamp(this.window.width * 1.003 ** moved[0], 1e-3, 1e6);
        } else if (isOn("ruler")) {
          this.ruler = [dragged.start, pixel(event)];
        } else {
          const middle = [canvas.clientWidth / 2 - moved[0], canvas.clientHeight / 2 - moved[1]];
          this.middle = pointAt(this.shown.view, this.shown.index, painter.toPixel(middle));
        }
      }
      this.#draw();
    };
  }

  #redraw() {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = 0;
      this.#draw();
    });
  }

  #blank() {
    clearTimeout(this.patience);
    this.at = this.shown = null;
    this.#clear();
  }

  #clear() {
    this.painter.clear();
    for (const text of document.querySelectorAll(".stage p")) text.replaceChildren();
  }

  /** Until the wanted slice is here, the last one stays, under its own number. */
  #draw() {
    if (!this.at) return;
    const { view, index } = this;
    const url = this.at.urlOf(this.at.plane)(index);
    const [slice, failure] = [this.#slices.get(url), this.#slices.failure(url)];
    clearTimeout(this.patience);
    if (slice) this.shown = { ...this.at, view, index, slice };
    else if (failure) this.shown = null;
    else this.patience = setTimeout(() => (element("trouble").textContent = "Loading…"), PATIENCE_MS);
    if (slice) element("trouble").replaceChildren();
    if (failure) {
      this.#clear();
      explain(element("trouble"), failure);
    }
    if (this.shown?.view === view) {
      this.#paint(this.shown);
      this.#annotate(this.shown);
    }
  }

  #paint({ stack, view, index, slice }) {
    const { painter, canvas } = this;
    if (!this.window) {
      const sorted = slice.levels.filter((level) => level !== BLANK).sort();
      stack.bright = Math.max(slice.low + slice.step * (sorted[Math.floor(0.998 * sorted.length)] ?? 0), 1e-3);
      stack.window = { level: stack.bright / 2, width: stack.bright };
    }
    const [widthMm, heightMm] = [view.columns * length(view.right), view.rows * length(view.down)];
    const pxPerMm = this.#zoom * Math.min(canvas.clientWidth / widthMm, canvas.clientHeight / heightMm);
    const centre = [(view.columns - 1) / 2, (view.rows - 1) / 2];
    painter.clear();
    painter.place(view, this.middle ? pixelOf(view, index, this.middle) : centre, pxPerMm);
    painter.image(view, slice, this.window);
    for (const [outline, lines] of this.#outlines()) painter.outline(lines, outline.colour, !outline.own);
    if (this.ruler) {
      const mm = length(minus(...this.ruler.map((end) => pointAt(view, index, end))));
      painter.ruler(this.ruler, `${mm.toFixed(1)} mm`);
      canvas.setAttribute("aria-description", `Measured: ${mm.toFixed(1)} mm`);
    }
    painter.scale();
  }

  /** Those that are switched on, each with its lines in this slice; the gland's lowest. */
  #outlines() {
    const { stack, slice } = this.shown;
    return stack.outlines
      .map((outline, n) => [outline, slice.contours[n]])
      .filter(([outline]) => isOn("lesions") && (isOn("gland") || !isGland(outline)))
      .sort(([a], [b]) => isGland(b) - isGland(a));
  }

  #annotate({ stack, plane, view, index, slice, lacking }) {
    const say = (id, ...lines) => (element(id).textContent = lines.filter(Boolean).join("\n"));
    const isAcquired = plane === stack.plane;
    document.querySelectorAll(".side").forEach((side, n) => (side.textContent = view.sides[n]));
    const thickness = stack.thickness_mm ? `${+stack.thickness_mm.toFixed(2)} mm` : "";
    say(
      "about",
      `Series ${element("series").selectedOptions[0].text}`,
      stack.part,
      isAcquired ? `${capital(plane)} ${thickness}` : `${capital(plane)} reformat${thickness && ` of ${thickness} slices`}`,
    );
    const axis = { sagittal: 0, coronal: 1, axial: 2 }[plane];
    const mm = pointAt(view, index, [view.columns / 2, view.rows / 2])[axis];
    const number = isAcquired && stack.numbers[index] ? `Image ${stack.numbers[index]} · ` : "";
    say("place", `${index + 1} of ${view.origins.length}`, `${number}${"xyz"[axis]} ${mm.toFixed(1)} mm`);

    const [x, y] = this.pointer ? this.painter.toPixel(this.pointer).map(Math.round) : [-1, -1];
    const level = x >= 0 && x < view.columns ? (slice.levels[y * view.columns + x] ?? BLANK) : BLANK;
    const value = `${Math.round(slice.low + slice.step * level)}${stack.modality === "CT" ? " HU" : ""}`;
    say("window", level !== BLANK && value, `W ${Math.round(this.window.width)}  L ${Math.round(this.window.level)}`);
    for (const button of element("presets").children) {
      const { level, width } = button.preset();
      button.setAttribute("aria-pressed", level === this.window.level && width === this.window.width);
    }
    element("plane").disabled = !this.#otherPlane();
    element("plane").firstElementChild.textContent = capital(this.#otherPlane() ?? plane);

    const outlines = this.#outlines();
    const legend = outlines.filter(([, lines]) => lines.length).map(([{ label, colour }]) => {
      const entry = Object.assign(document.createElement("span"), { textContent: label });
      entry.style.color = colour;
      return entry;
    });
    element("legend").replaceChildren(...legend);
    const sources = new Set(outlines.filter(([{ own }]) => !own).map(([{ source }]) => source));
    say(
      "caution",
      sources.size && `Dashed outlines are from ${[...sources].join(" and ")}, not registered: they may be misaligned.`,
      this.unmarked && `${this.unmarked} has no outline here.`,
      (lacking || stack.missing_slices) && "Some images of this series are missing here.",
    );
  }
}
