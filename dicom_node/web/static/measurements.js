// Rulers and round ROIs. Each has two ends, in pixels of the slice that it was drawn on; an ROI's
// are its centre and a point of its edge.

import { clamp, dot, length, minus } from "./geometry.js";
import { BLANK } from "./painter.js";

const REACH_PX = 7;

function mmBetween(view, [x0, y0], [x1, y1]) {
  return Math.hypot((x1 - x0) * length(view.right), (y1 - y0) * length(view.down));
}

export const lengthMm = (view, { ends }) => Number(mmBetween(view, ...ends).toFixed(1));

/** Of the pixels whose centres are in the circle. */
function valuesIn({ view, slice }, [centre, edge]) {
  const radius = mmBetween(view, centre, edge);
  const [across, down] = [view.right, view.down].map((step) => radius / length(step));
  const values = [];
  for (let y = Math.max(0, Math.ceil(centre[1] - down)); y <= Math.min(view.rows - 1, centre[1] + down); y++) {
    const half = across * Math.sqrt(Math.max(0, 1 - ((y - centre[1]) / down) ** 2));
    for (let x = Math.max(0, Math.ceil(centre[0] - half)); x <= Math.min(view.columns - 1, centre[0] + half); x++) {
      const level = slice.levels[y * view.columns + x];
      if (level !== BLANK) values.push(slice.low + slice.step * level);
    }
  }
  return values;
}

export function reading(shown, measurement) {
  const mm = lengthMm(shown.view, measurement);
  if (measurement.kind === "ruler") return `${mm.toFixed(1)} mm`;
  const values = valuesIn(shown, measurement.ends);
  if (!values.length) return "No pixels";
  const mean = values.reduce((sum, value) => sum + value, 0) / values.length;
  const variance = values.reduce((sum, value) => sum + (value - mean) ** 2, 0) / Math.max(values.length - 1, 1);
  const unit = shown.stack.modality === "CT" ? " HU" : "";
  return `Mean ${Math.round(mean)}${unit}, SD ${Math.round(Math.sqrt(variance))}, ⌀ ${Math.round(2 * mm)} mm`;
}

/** The number of the end at this point of the screen, or -1. */
export function endAt(painter, { ends }, screen) {
  return ends.findLastIndex((end) => length(minus(painter.toScreen(end), screen)) <= REACH_PX);
}

export function isAt(painter, { kind, ends }, screen) {
  const [from, to] = ends.map(painter.toScreen);
  const [line, offset] = [minus(to, from), minus(screen, from)];
  if (kind === "roi") return Math.abs(length(offset) - length(line)) <= REACH_PX;
  const along = clamp(dot([...offset, 0], [...line, 0]) / length(line) ** 2, 0, 1);
  return length(minus(offset, line.map((px) => px * along))) <= REACH_PX;
}
