// What the mouse does on one pane. Only the crosshair's tool and a double click move the crosshair.

import { clamp, length, minus } from "./geometry.js";
import { endAt, isAt } from "./measurements.js";

const WHEEL_PX = 40; // a touchpad's travel for one slice
const CLICK_PX = 4; // a hand that moves further is dragging

const screenOf = (event) => [event.offsetX, event.offsetY];

/** What the drag that this press begins does as it moves, as it ends, and if it is only a click. */
function gesture(viewer, pane, event) {
  const { painter } = pane;
  const start = screenOf(event);
  if (event.button === 2 || event.shiftKey) {
    return {
      move(_, [right, down]) {
        pane.window.level += (down * pane.window.width) / 500;
        pane.window.width = clamp(pane.window.width * 1.003 ** right, 1e-3, 1e6);
      },
    };
  }
  const pan = (at, moved) => viewer.pan(pane, minus(pane.pointAt(minus(at, moved)), pane.pointAt(at)));
  if (event.button === 1) return { move: pan };
  if (viewer.isPicking) return { move: pan, click: () => viewer.pick(pane, pane.pointAt(start)) };
  if (viewer.tool === "crosshair") {
    const place = (at) => viewer.placeCrosshair(pane, pane.pointAt(at));
    return { move: place, click: () => place(start) };
  }
  const drawn = viewer.measurementsOn(pane);
  const click = () => viewer.select(pane, drawn.findLast((each) => isAt(painter, each, start)));
  const grabbed = drawn.find((each) => each === viewer.selected && endAt(painter, each, start) >= 0);
  if (!grabbed && !viewer.tool) return { move: pan, click };
  const pixel = painter.toPixel(start);
  const measurement = grabbed ?? { kind: viewer.tool, url: pane.shown.url, ends: [pixel, pixel] };
  const end = grabbed ? endAt(painter, grabbed, start) : 1;
  return {
    click,
    move(at) {
      const [before, now] = [measurement.ends[end], painter.toPixel(at)];
      // An ROI that is held by its centre keeps its size.
      if (measurement.kind === "roi" && end === 0) measurement.ends[1] = minus(measurement.ends[1], minus(before, now));
      measurement.ends[end] = now;
      viewer.measurements.add((viewer.selected = measurement));
    },
    end: () => viewer.select(pane, measurement),
  };
}

export function listenToPointer(viewer, pane) {
  const { canvas } = pane;
  let travel = 0;
  let drag = null;
  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onwheel = (event) => {
    event.preventDefault();
    if (drag) return; // a ruler has both ends on one slice
    viewer.activate(pane);
    const px = event.deltaY * (event.deltaMode ? WHEEL_PX : 1);
    if (event.ctrlKey) return viewer.zoomBy(1.003 ** -px);
    travel = px * travel > 0 ? travel + px : px;
    if (Math.abs(travel) < WHEEL_PX) return;
    viewer.step(pane, Math.sign(travel));
    travel = 0;
  };
  canvas.onpointerdown = (event) => {
    viewer.activate(pane);
    if (!pane.shown) return;
    canvas.setPointerCapture(event.pointerId);
    drag = { ...gesture(viewer, pane, event), last: screenOf(event), hasMoved: false };
  };
  canvas.onpointermove = (event) => {
    const at = (pane.pointer = screenOf(event));
    if (drag && pane.shown && (drag.hasMoved ||= length(minus(at, drag.last)) > CLICK_PX)) {
      drag.move(at, minus(at, drag.last));
      drag.last = at;
    }
    viewer.redraw();
  };
  canvas.onpointerup = () => {
    if (pane.shown) (drag?.hasMoved ? drag.end : drag?.click)?.();
    drag = null;
  };
  canvas.onpointercancel = () => (drag = null);
  canvas.ondblclick = (event) => pane.shown && viewer.placeCrosshair(pane, pane.pointAt(screenOf(event)));
  canvas.onpointerleave = () => {
    pane.pointer = null;
    viewer.redraw();
  };
}
