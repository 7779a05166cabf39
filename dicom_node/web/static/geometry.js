// Between a view's pixels and the patient's millimetres. Pixel (0, 0) is the centre of the first.

export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
export const length = (a) => Math.hypot(...a);
export const minus = (a, b) => a.map((value, axis) => value - b[axis]);
export const plus = (a, b) => a.map((value, axis) => value + b[axis]);
export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

export function pointAt(view, index, [x, y]) {
  return view.origins[index].map((start, axis) => start + x * view.right[axis] + y * view.down[axis]);
}

export function pixelOf(view, index, point) {
  const offset = minus(point, view.origins[index]);
  return [view.right, view.down].map((step) => dot(offset, step) / dot(step, step));
}

const mmFromSlice = (view, index, point) => Math.abs(dot(minus(point, view.origins[index]), view.normal));

/** Within half of the step to the next slice. */
export function isOnSlice(view, index, point) {
  const step = mmFromSlice(view, index, view.origins[index + 1] ?? view.origins[index - 1]);
  return mmFromSlice(view, index, point) <= step / 2 + 0.01;
}

export function nearestSlice(view, point) {
  const away = view.origins.map((_, index) => mmFromSlice(view, index, point));
  return away.reduce((best, mm, index) => (mm < away[best] ? index : best), 0);
}

/** Whether the point lies before the first slice or after the last. */
export function isBeyond(view, point) {
  const ends = [0, view.origins.length - 1];
  const [first, last] = ends.map((index) => dot(minus(point, view.origins[index]), view.normal));
  return first * last > 0 && !ends.some((index) => isOnSlice(view, index, point));
}

export function middleOf(view, index = view.origins.length >> 1) {
  return pointAt(view, index, [(view.columns - 1) / 2, (view.rows - 1) / 2]);
}
