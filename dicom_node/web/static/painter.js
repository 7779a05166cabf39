// Drawing one slice: its grey values, outlines, measurements, marks and scale.

import { clamp, length, minus } from "./geometry.js";

export const BLANK = 0xffff; // no image there
const MARKS = "#e8d9a8";
const SELECTED = "#7dff9b";

function circle([x, y], radius) {
  const angles = Array.from({ length: 65 }, (_, n) => (n * Math.PI) / 32);
  return angles.map((angle) => [x + radius * Math.cos(angle), y + radius * Math.sin(angle)]);
}

export class Painter {
  #grey = document.createElement("canvas");
  #greyOf = [];

  constructor(canvas) {
    this.canvas = canvas;
    this.pen = canvas.getContext("2d");
  }

  clear() {
    const { canvas, pen } = this;
    const size = [canvas.clientWidth, canvas.clientHeight].map((px) => Math.round(px * devicePixelRatio));
    if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, canvas.clientWidth, canvas.clientHeight);
  }

  /** Puts the view's pixel `middle` in the middle of the canvas, at true aspect. */
  place(view, middle, pxPerMm) {
    const scale = [view.right, view.down].map((step) => length(step) * pxPerMm);
    const half = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2];
    this.pxPerMm = pxPerMm;
    this.toScreen = (pixel) => pixel.map((at, n) => half[n] + (at - middle[n]) * scale[n]);
    this.toPixel = (screen) => screen.map((at, n) => middle[n] + (at - half[n]) / scale[n]);
  }

  image(view, slice, { level, width }) {
    if ([slice, level, width].some((value, n) => value !== this.#greyOf[n])) {
      this.#greyOf = [slice, level, width];
      const image = new ImageData(view.columns, view.rows);
      const { data } = image;
      const { levels } = slice;
      const gain = (255 * slice.step) / width;
      const offset = (255 * (slice.low - level + width / 2)) / width;
      for (let n = 0, at = 0; n < levels.length; n++, at += 4) {
        data[at] = data[at + 1] = data[at + 2] = levels[n] === BLANK ? 0 : levels[n] * gain + offset;
        data[at + 3] = 255;
      }
      [this.#grey.width, this.#grey.height] = [view.columns, view.rows];
      this.#grey.getContext("2d").putImageData(image, 0, 0);
    }
    const [left, top] = this.toScreen([-0.5, -0.5]);
    const [right, bottom] = this.toScreen([view.columns - 0.5, view.rows - 0.5]);
    this.pen.drawImage(this.#grey, left, top, right - left, bottom - top);
  }

  outline(lines, colour, dashed) {
    for (const line of lines) this.#line(this.onScreen(line), colour, 1.5, dashed ? [5, 5] : []);
  }

  /** A ruler between its ends, or a circle from its centre to its edge. */
  measurement({ kind, ends }, text, isSelected) {
    const [from, to] = ends.map(this.toScreen);
    const colour = isSelected ? SELECTED : MARKS;
    const radius = length(minus(to, from));
    this.#stroke(kind === "roi" ? circle(from, radius) : [from, to], colour);
    for (const end of isSelected ? [from, to] : []) this.#stroke(circle(end, 3), colour);
    const [x, y] = kind === "roi" ? [from[0] - radius - 9, from[1] + radius + 14] : from[0] > to[0] ? from : to;
    if (this.isInSight([from, to])) this.#write(text, x + 9, y, "left", colour);
  }

  /** An arrow that stops short of the place, so that it hides nothing there. */
  mark(pixel, label) {
    const [x, y] = this.toScreen(pixel);
    this.#stroke([[x + 30, y - 30], [x + 7, y - 7]], MARKS);
    this.#stroke([[x + 9, y - 16], [x + 7, y - 7], [x + 16, y - 9]], MARKS);
    if (label && this.isInSight([[x, y]])) this.#write(label, x + 33, y - 39, "left");
  }

  crosshair(pixel) {
    const [x, y] = this.toScreen(pixel);
    for (const [right, down] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
      this.#stroke([10, 34].map((px) => [x + px * right, y + px * down]), SELECTED);
    }
  }

  /** Whether the box round these points of the screen meets the canvas. */
  isInSight(points) {
    const size = [this.canvas.clientWidth, this.canvas.clientHeight];
    return size.every((px, n) => points.some((p) => p[n] >= 0) && points.some((p) => p[n] <= px));
  }

  /** A line is x, y, x, y and so on. */
  onScreen(line) {
    return Array.from({ length: line.length / 2 }, (_, n) => this.toScreen(line.slice(2 * n, 2 * n + 2)));
  }

  scale() {
    const mm = [100, 50, 20, 10].find((each) => each * this.pxPerMm < this.canvas.clientHeight / 4) ?? 5;
    const [x, bottom] = [this.canvas.clientWidth - 14, this.canvas.clientHeight - 62];
    const top = bottom - mm * this.pxPerMm;
    this.#stroke([[x, top], [x, bottom]], MARKS);
    for (let at = 0; at <= mm; at += Math.min(mm, 10)) {
      const y = bottom - at * this.pxPerMm;
      this.#stroke([[x - (at % mm ? 5 : 9), y], [x, y]], MARKS);
    }
    this.#write(`${mm} mm`, x - 13, bottom, "right");
  }

  /** With a dark edge, so that it shows on bone and contrast too. */
  #stroke(points, colour) {
    this.#line(points, "#0009", 3.5);
    this.#line(points, colour, 1.5);
  }

  #line(points, colour, lineWidth, dashes = []) {
    const { pen } = this;
    Object.assign(pen, { strokeStyle: colour, lineWidth, lineJoin: "round" });
    pen.setLineDash(dashes);
    pen.beginPath();
    for (const point of points) pen.lineTo(...point);
    pen.stroke();
  }

  #write(text, x, y, textAlign, colour = MARKS) {
    const { pen } = this;
    Object.assign(pen, { font: "14px system-ui", textAlign, textBaseline: "middle" });
    Object.assign(pen, { fillStyle: colour, strokeStyle: "#000", lineWidth: 3 });
    pen.setLineDash([]);
    if (textAlign === "left") x = clamp(x, 2, this.canvas.clientWidth - pen.measureText(text).width - 2);
    pen.strokeText(text, x, y);
    pen.fillText(text, x, y);
  }
}
