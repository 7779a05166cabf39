// The text in the corners of a pane.

import { middleOf } from "./geometry.js";
import { BLANK } from "./painter.js";
import { phaseName, seriesTitle } from "./study.js";

export const capital = (word) => word[0].toUpperCase() + word.slice(1);

export function stackTitle({ part, phase, modality }) {
  return part && [phaseName("", phase, modality), part].filter(Boolean).join(" · ");
}

/** `outlines` are those that are switched on, each with its lines in this slice. */
export function caption(pane, { outlines, title, cautions }) {
  const { study, seriesUid, stack, plane, view, index, slice, lacking } = pane.shown;
  const say = (name, ...lines) => {
    const text = lines.filter(Boolean).join("\n");
    if (pane.part(name).textContent !== text) pane.part(name).textContent = text;
  };
  const isAcquired = plane === stack.plane;
  pane.root.querySelectorAll(".side").forEach((side, n) => (side.textContent = view.sides[n]));
  const thickness = stack.thickness_mm ? `${+stack.thickness_mm.toFixed(2)} mm` : "";
  const row = study.row(seriesUid);
  say(
    "about",
    title,
    `Series ${stack.part ? row.number : seriesTitle({ ...row, analysed: false })}`,
    stackTitle(stack),
    isAcquired ? `${capital(plane)} ${thickness}` : `${capital(plane)} reformat${thickness && ` of ${thickness} slices`}`,
  );
  const axis = { sagittal: 0, coronal: 1, axial: 2 }[plane];
  const number = isAcquired && stack.numbers[index] ? `Image ${stack.numbers[index]} · ` : "";
  say("place", `${index + 1} of ${view.origins.length}`, `${number}${"xyz"[axis]} ${middleOf(view, index)[axis].toFixed(1)} mm`);

  const [x, y] = pane.pointer ? pane.painter.toPixel(pane.pointer).map(Math.round) : [-1, -1];
  const level = x >= 0 && x < view.columns ? (slice.levels[y * view.columns + x] ?? BLANK) : BLANK;
  const value = `${Math.round(slice.low + slice.step * level)}${stack.modality === "CT" ? " HU" : ""}`;
  say("window", level !== BLANK && value, `W ${Math.round(pane.window.width)}  L ${Math.round(pane.window.level)}`);

  const legend = outlines.filter(([, lines]) => lines.length).map(([{ label, colour }]) => {
    const entry = Object.assign(document.createElement("span"), { textContent: label });
    entry.style.color = colour;
    return entry;
  });
  pane.part("legend").replaceChildren(...legend);
  const sources = new Set(outlines.filter(([{ own }]) => !own).map(([{ source }]) => source));
  say(
    "caution",
    ...cautions,
    sources.size && `Dashed outlines are from ${[...sources].join(" and ")}, not registered: they may be misaligned.`,
    (lacking || stack.missing_slices) && "Some images of this series are missing here.",
  );
}
