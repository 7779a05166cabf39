// Which of a case's findings a pane has on the screen.

/** A subject that has no outline counts where it was measured, and an unmarked gland anywhere. */
export function labelsInSight(pane, subjects, marks) {
  const { painter, shown } = pane;
  const isPlaceInSight = (place) => pane.shows(place) && painter.isInSight([painter.toScreen(pane.pixelOf(place.point))]);
  const isInSight = ({ outline, modality, kind }) => {
    if (kind === "unmarked") return true;
    if (modality !== shown.stack.modality) return false;
    const lines = shown.slice.contours[shown.stack.outlines.findIndex(({ label }) => label === outline)] ?? [];
    const places = shown.study.landmarks.filter(({ label }) => label === outline);
    return lines.some((line) => painter.isInSight(painter.onScreen(line))) || places.some(isPlaceInSight);
  };
  return [...subjects.filter(isInSight), ...marks.filter(isPlaceInSight)].map(({ label }) => label);
}
