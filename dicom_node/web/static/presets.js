// The buttons that set the window of a pane.

// Level and width: in HU, and for MR as fractions of the bright end of the first slice shown.
const PRESETS = {
  CT: { Abdomen: [40, 400], Pancreas: [70, 220], Vessels: [150, 600], Bone: [450, 1800] },
  MR: { Auto: [0.5, 1], Brighter: [0.3, 0.6], Darker: [0.8, 1.6] },
};

function newButton(name, n) {
  const button = document.createElement("button");
  button.append(`${name} `, Object.assign(document.createElement("kbd"), { textContent: n + 1 }));
  button.dataset.press = n + 1;
  return button;
}

export function offerPresets(pane, redraw) {
  const group = document.getElementById("presets");
  const { window } = pane;
  const { modality, bright = 1 } = pane.shown.stack;
  if (group.dataset.modality !== modality) group.replaceChildren(...Object.keys(PRESETS[modality]).map(newButton));
  group.dataset.modality = modality;
  for (const [n, preset] of Object.values(PRESETS[modality]).entries()) {
    const [level, width] = preset.map((value) => value * bright);
    group.children[n].setAttribute("aria-pressed", level === window.level && width === window.width);
    group.children[n].onclick = () => {
      Object.assign(window, { level, width });
      redraw();
    };
  }
}
