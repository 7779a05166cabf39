// What in the sheet leads to the images: measured places and earlier studies.

export function listenToLinks(viewer) {
  for (const button of document.querySelectorAll("[data-compare]")) {
    button.onclick = () => viewer.compare(button.dataset.compare);
  }
  for (const button of document.querySelectorAll("[data-place]")) {
    const { place, subject, key } = button.dataset;
    button.onclick = () => viewer.goTo(JSON.parse(place));
    const field = `.subject[data-label="${CSS.escape(subject)}"] [data-measurement="${CSS.escape(key)}"]`;
    const label = document.querySelector(field)?.closest("label");
    label?.classList.add("located");
    label?.addEventListener("click", button.onclick);
  }
}
