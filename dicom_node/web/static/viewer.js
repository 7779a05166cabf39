// The images of a case. One point in the patient is followed through every series, plane and pane.
//
// The form and the viewer meet at events on `document`:
//   viewer:pick       the next click on this study gives viewer:picked, or Escape viewer:cancelled
//   viewer:goto       {series_uid, point}: show that place
//   viewer:marks      [{label, series_uid, point}]: draw the reader's own marks
//   viewer:measured   {mm}: a ruler on this study was finished or selected
//   viewer:shown      {labels}: the subjects and marks of this study that are now on the screen

import { capital, caption } from "./captions.js";
import { Comparison } from "./comparison.js";
import { clamp, dot, isBeyond, middleOf, minus, nearestSlice, pixelOf, plus } from "./geometry.js";
import { labelsInSight } from "./in_sight.js";
import { listenToLinks } from "./links.js";
import { lengthMm, reading } from "./measurements.js";
import { Pane } from "./pane.js";
import { listenToPointer } from "./pointer.js";
import { offerPresets } from "./presets.js";
import { Study } from "./study.js";

const NEXT_PLANE = { axial: "coronal", coronal: "sagittal", sagittal: "axial" };
const TOOLS = ["ruler", "roi", "crosshair"];
const SIDE_BY_SIDE_ZOOM = 2; // a pane is half as wide, and the lesion should not shrink
const ORIGIN = [0, 0, 0];

const element = (id) => document.getElementById(id);
const isOn = (id) => element(id).getAttribute("aria-pressed") === "true";
const setOn = (id, on) => element(id).setAttribute("aria-pressed", on);
const isGland = (outline) => /^Pancreas\b/.test(outline.label);
const announce = (name, detail) => document.dispatchEvent(new CustomEvent(`viewer:${name}`, { detail }));

export class Viewer {
  // The crosshair and the middle of the screen are in the first pane's patient coordinates.
  #point = null;
  #middle = null; // null: that of the slice
  #frame = null;
  #zoom = 1;
  #marks = [];
  #target = null; // the place that a link last led to
  #announced = null;
  measurements = new Set();

  constructor(studyUid, version) {
    const { subjects, title } = element("viewer").dataset;
    this.studyUid = studyUid;
    this.subjects = JSON.parse(subjects);
    this.study = new Study(`/cases/${encodeURIComponent(studyUid)}/series`, version, title);
    this.first = this.#addPane("");
    this.canvas = this.first.canvas;
    this.activate(this.first);
    this.#listenToTools();
    this.#listenToForm();
    listenToLinks(this);
  }

  get panes() {
    return isOn("compare") ? [this.first, this.second] : [this.first];
  }

  get tool() {
    return TOOLS.find(isOn);
  }

  /** Goes to a lesion: in the stack on the screen if it was outlined there, else in its series. */
  find({ series, outline: label, modality }) {
    const { stack, seriesUid } = this.first.at ?? {};
    const isHere = stack?.outlines.some((o) => o.own && o.label === label) && stack.modality === modality;
    this.subject = this.subjects.find((each) => each.outline === label && each.modality === modality);
    this.#target = this.showsCrosshair = null;
    this.activate(this.first);
    if (isHere) return this.#open(this.first, seriesUid, { label, stackNumber: this.first.part("stack").selectedIndex });
    return series ? this.#open(this.first, series, { label }) : this.#open(this.first, seriesUid);
  }

  /** Shows a place of this study, on the stack that has `instance_uid` if that is given. */
  goTo(place) {
    const { series_uid: seriesUid, instance_uid: instanceUid, point } = place;
    const stackNumber = seriesUid === this.first.at?.seriesUid ? this.first.part("stack").selectedIndex : undefined;
    [this.#target, this.showsCrosshair] = [place, false];
    this.activate(this.first);
    return this.#open(this.first, seriesUid, { instanceUid, stackNumber, point });
  }

  /** Opens the second pane: on this study, else on the prior that the lesion's growth rests on. */
  compare(studyUid = this.subject?.prior) {
    if (!this.second) this.#addSecondPane();
    if (!isOn("compare") && this.#zoom === 1) this.zoomBy(SIDE_BY_SIDE_ZOOM);
    setOn("compare", true);
    this.second.root.hidden = false;
    const study = this.comparison.choose(studyUid);
    this.second.root.classList.toggle("prior", study !== this.study);
    const like = this.first.at;
    this.canvas.focus();
    return this.#open(this.second, null, { like, beside: this.study.row(like?.seriesUid) }, study);
  }

  /** Returns whether the key is one of the viewer's. */
  press(key) {
    const remove = () => {
      if (this.panes.some((pane) => this.measurementsOn(pane).includes(this.selected))) this.measurements.delete(this.selected);
      this.redraw();
    };
    const action = {
      ArrowUp: () => this.step(this.active, -1),
      ArrowDown: () => this.step(this.active, 1),
      PageUp: () => this.step(this.active, -10),
      PageDown: () => this.step(this.active, 10),
      "+": () => this.zoomBy(1.3),
      "=": () => this.zoomBy(1.3),
      "-": () => this.zoomBy(1 / 1.3),
      0: () => this.zoomBy(0),
      p: () => this.#nextSeries(this.active, 1),
      P: () => this.#nextSeries(this.active, -1),
      Delete: remove,
      Backspace: remove,
    }[key];
    action?.();
    return Boolean(action);
  }

  /** The pane that the keys act on. */
  activate(pane) {
    this.active?.root.classList.remove("active");
    this.active = pane;
    pane.root.classList.add("active");
    this.redraw();
  }

  step(pane, by) {
    if (!pane.at) return;
    const { normal, origins } = pane.view;
    const away = dot(minus(origins[clamp(pane.index + by, 0, origins.length - 1)], pane.point), normal);
    this.#move(pane, normal.map((part) => away * part));
  }

  placeCrosshair(pane, point) {
    this.showsCrosshair = true;
    this.#move(pane, minus(point, pane.point));
  }

  pan(pane, mm) {
    if (pane === this.second && this.#isUnlinked) return this.#move(pane, mm);
    this.#middle = plus(this.#middleNow, mm);
  }

  zoomBy(factor) {
    this.#zoom = clamp(this.#zoom * factor, factor ? 0.3 : 1, 12);
    if (!factor) this.#middle = null;
    else if (this.#zoom > 1) this.#middle ??= this.#point;
    this.redraw();
  }

  measurementsOn(pane) {
    return [...this.measurements].filter(({ url }) => url === pane.shown?.url);
  }

  select(pane, measurement) {
    this.selected = measurement;
    if (measurement?.kind === "ruler" && pane.shown.study === this.study) {
      announce("measured", { mm: lengthMm(pane.shown.view, measurement) });
    }
    this.redraw();
  }

  /** On a reformat, the image is the acquired one nearest to the point. */
  pick(pane, point) {
    const { study, seriesUid, stack } = pane.shown;
    const view = stack.views[stack.plane];
    const index = nearestSlice(view, point);
    const [x, y] = pixelOf(view, index, point).map(Math.round);
    const isScanned = x >= 0 && x < view.columns && y >= 0 && y < view.rows && !isBeyond(view, point);
    if (study !== this.study || !isScanned) return;
    const [instanceUid, frame, imageNumber] = stack.images[index];
    this.#setPicking(false);
    announce("picked", {
      series_uid: seriesUid,
      instance_uid: instanceUid,
      frame,
      series_number: study.row(seriesUid).number,
      image_number: imageNumber,
      point: point.map((mm) => Number(mm.toFixed(2))),
      frame_of_reference: stack.frame_of_reference,
    });
  }

  redraw() {
    this.drawing ||= requestAnimationFrame(() => {
      this.drawing = 0;
      this.#draw();
    });
  }

  get #isUnlinked() {
    return isOn("compare") && this.comparison.isUnlinked;
  }

  /** The pane that sets the scale: the first, unless its images are missing. */
  get #leading() {
    return this.panes.find((pane) => pane.at);
  }

  get #middleNow() {
    const pane = this.#leading;
    return this.#middle ?? minus(middleOf(pane.view, pane.index), this.#shiftOf(pane));
  }

  #shiftOf(pane) {
    return pane === this.first ? ORIGIN : this.comparison.shift;
  }

  async #open(pane, seriesUid, choice = {}, study = pane.study ?? this.study) {
    const opening = pane.open(study, seriesUid, choice);
    this.#announceShown();
    if (!(await opening)) return this.#update();
    const { stack, frame } = pane.at;
    const outline = stack.outlines.find((each) => each.label === choice.label);
    const stored = study.landmarks.find((each) => each.label === choice.label && each.series_uid === pane.at.seriesUid);
    // The stored point is on the image that the report names.
    const found = choice.point ?? stored?.point ?? outline?.centre;
    if (pane === this.first ? found || frame !== this.#frame : !this.#point) {
      const gland = stack.outlines[stack.outlines.length >> 1];
      this.#point = found ?? gland?.centre ?? middleOf(pane.view);
      this.#middle = this.#zoom > 1 ? this.#point : null;
      this.#frame = frame;
    }
    pane.unoutlined = outline ? null : choice.label;
    this.#update();
  }

  #nextSeries(pane, by) {
    const [series, stacks] = ["series", "stack"].map(pane.part);
    const stackNumber = stacks.selectedIndex + by;
    if (pane.at && stacks.options[stackNumber]) return this.#open(pane, series.value, { stackNumber });
    const next = pane.study.after(series.value, by);
    if (next) this.#open(pane, next, { stackNumber: by < 0 ? -1 : 0 });
  }

  /** Moves the crosshair of a pane, and with it that of the other unless they are unlinked. */
  #move(pane, mm) {
    if (this.#isUnlinked) this.comparison.adjust(pane === this.first ? minus(ORIGIN, mm) : mm);
    if (!this.#isUnlinked || pane === this.first) this.#point = plus(this.#point, mm);
    this.#update();
  }

  #update() {
    if (isOn("compare")) this.comparison.align(this.first.at, this.second.at, this.subject?.label);
    for (const pane of this.#point ? this.panes : []) pane.goTo(plus(this.#point, this.#shiftOf(pane)));
    this.redraw();
  }

  #setPicking(isPicking) {
    this.isPicking = isPicking;
    element("viewer").classList.toggle("picking", isPicking);
    this.redraw();
  }

  #addPane(prefix) {
    const pane = new Pane(prefix, () => this.redraw());
    const [series, stack, slider] = ["series", "stack", "slider"].map(pane.part);
    series.onchange = () => this.#open(pane, series.value);
    stack.onchange = () => this.#open(pane, series.value, { stackNumber: stack.selectedIndex });
    slider.oninput = () => this.step(pane, slider.valueAsNumber - pane.index);
    pane.canvas.onfocus = () => this.activate(pane);
    pane.root.addEventListener("change", () => pane.canvas.focus());
    listenToPointer(this, pane);
    return pane;
  }

  #addSecondPane() {
    this.first.root.after(element("second").content);
    this.second = this.#addPane("second-");
    this.comparison = new Comparison(this.studyUid, this.study);
    element("second-study").onchange = ({ target }) => this.compare(target.value);
    element("adjust").onclick = () => {
      if (!isOn("compare")) return;
      setOn("adjust", !isOn("adjust"));
      this.activate(isOn("adjust") ? this.second : this.first);
      this.#update();
    };
    element("realign").onclick = () => {
      this.comparison.reset();
      this.#update();
    };
  }

  #listenToTools() {
    element("compare").onclick = () => {
      if (!isOn("compare")) return this.compare();
      for (const id of ["compare", "adjust"]) setOn(id, false);
      if (this.#zoom === SIDE_BY_SIDE_ZOOM) this.zoomBy(0);
      this.second.root.hidden = true;
      this.activate(this.first);
    };
    element("plane").onclick = () => {
      const plane = NEXT_PLANE[this.#leading?.at.plane];
      for (const { at } of this.panes.filter((pane) => pane.at)) at.plane = plane;
      this.#middle = this.#zoom > 1 ? this.#point : null;
      this.#update();
    };
    for (const id of ["lesions", "gland", ...TOOLS]) {
      element(id).onclick = () => {
        const wasOn = isOn(id);
        for (const other of TOOLS.includes(id) ? TOOLS : []) setOn(other, false);
        setOn(id, !wasOn);
        if (id === "crosshair") this.showsCrosshair = !wasOn;
        this.redraw();
      };
    }
  }

  #listenToForm() {
    document.addEventListener("viewer:pick", () => this.#setPicking(true));
    document.addEventListener("viewer:goto", ({ detail }) => this.goTo(detail));
    document.addEventListener("viewer:marks", ({ detail }) => {
      this.#marks = detail;
      this.redraw();
    });
    const cancel = ({ key }) => {
      if (key !== "Escape" || !this.isPicking) return;
      this.#setPicking(false);
      announce("cancelled");
    };
    addEventListener("keydown", cancel, { capture: true });
  }

  #draw() {
    for (const pane of this.panes) if (pane.takeSlice()) this.#paint(pane);
    if (this.active.shown) offerPresets(this.active, () => this.redraw());
    if (this.#leading) element("plane").firstElementChild.textContent = capital(NEXT_PLANE[this.#leading.at.plane]);
    this.#announceShown();
  }

  /** Both panes have one scale, so that sizes compare by eye. */
  #paint(pane) {
    const { painter, shown } = pane;
    const { study, stack, view, slice } = shown;
    painter.clear();
    painter.place(view, pane.pixelOf(plus(this.#middleNow, this.#shiftOf(pane))), this.#zoom * this.#leading.fitPxPerMm);
    painter.image(view, slice, pane.window);
    const outlines = stack.outlines
      .map((outline, n) => [outline, slice.contours[n]])
      .filter(([outline]) => isOn("lesions") && (isOn("gland") || !isGland(outline)))
      .sort(([a], [b]) => isGland(b) - isGland(a));
    for (const [outline, lines] of outlines) painter.outline(lines, outline.colour, !outline.own);
    // A prior has no SEG, so its lesions get an arrow.
    const unoutlined = study.landmarks.filter((each) => each.is_lesion && !stack.outlines.some((o) => o.label === each.label));
    const own = study === this.study ? [...this.#marks, this.#target].filter(Boolean) : [];
    for (const mark of isOn("lesions") ? [...unoutlined, ...own] : []) {
      if (pane.shows(mark)) painter.mark(pane.pixelOf(mark.point), mark.label);
    }
    const readings = this.measurementsOn(pane).map((measurement) => {
      const text = reading(shown, measurement);
      painter.measurement(measurement, text, measurement === this.selected);
      return text;
    });
    pane.canvas.setAttribute("aria-description", readings.length ? `Measured: ${readings.join("; ")}` : "");
    if (this.showsCrosshair) painter.crosshair(pane.pixelOf(pane.point));
    painter.scale();
    const cautions = [
      this.isPicking && (study === this.study ? "Click on the lesion. Esc cancels." : "Mark it on the current study."),
      pane.isBeyond && "This series does not reach that place.",
      pane.unoutlined && `${pane.unoutlined} has no outline here.`,
    ];
    caption(pane, { outlines, cautions, title: isOn("compare") && study.title });
  }

  #announceShown() {
    const panes = this.panes.filter((pane) => pane.shown?.study === this.study);
    const labels = [...new Set(panes.flatMap((pane) => labelsInSight(pane, this.subjects, this.#marks)))];
    if (JSON.stringify(labels) === this.#announced) return;
    this.#announced = JSON.stringify(labels);
    announce("shown", { labels });
  }
}
