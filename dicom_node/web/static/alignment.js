// What to add to a point of the first pane to reach the same place in the second. It is a shift
// alone: nothing is rotated or deformed.

import { middleOf, minus } from "./geometry.js";

/** From the results, which a prior without a SEG has too; else from an outline. */
function landmark({ study, frame, stack }, label) {
  const stored = study.landmarks.find((each) => each.label === label && study.frameOf(each.series_uid) === frame);
  return stored?.point ?? stack.outlines.find((each) => each.label === label)?.centre;
}

/** `first` and `second` are what the panes have open, and `lesion` the label that is being read. */
export function align(first, second, lesion) {
  if (first.frame === second.frame) return { by: "patient coordinates", shift: [0, 0, 0] };
  const pairs = [
    ["the lesion", lesion, second.study.matches[lesion]?.label],
    ["the gland", "Pancreas", "Pancreas"],
    ["the gland", "Pancreas body", "Pancreas body"],
  ];
  for (const [by, here, there] of pairs) {
    const [from, to] = [landmark(first, here), landmark(second, there)];
    if (from && to) return { by, shift: minus(to, from) };
  }
  const [from, to] = [first, second].map(({ stack }) => middleOf(stack.views[stack.plane]));
  return { by: null, shift: minus(to, from) };
}
