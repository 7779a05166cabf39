// What in the sheet leads to the images: measured places and earlier studies.

export function listenToLinks(viewer) {
  for (const button of document.querySelectorAll("[data-compare]")) {
    button.onclick = () => viewer.compare(button.dataset.compare);
  }
  for (const button of document.querySelectorAll("[data-place]")) {
    const { place, subject, key } = button.dataset;
    button.onclick = () => viewer.goTo(JSON.parse(place));
    const field = document.querySelector(`.subject[data-label="${CSS.escape(subject)}"] [data-measurement="${CSS.escape(key)}"]`);
    const label = field?.closest("label");
    label?.classList.add("located");
    label?.addEventListener("click", (event) => {
      field.focus(); // which makes its finding the current one
      viewer.goTo(JSON.parse(place));
      // A click on the title is for looking, so the keys stay the viewer's.
      if (event.target === field) return;
      event.preventDefault();
      viewer.canvas.focus();
    });
  }
}
