// Runs in OHIF's page before its own scripts. `services`, `cornerstone` and `cornerstoneTools` are
// globals that OHIF sets. A function returns null for as long as what it reads is not yet there.

localStorage.setItem("shownTours", '["basicViewerTour"]'); // the tour would cover the viewport

window.probe = (() => {
  const viewportId = () => services.viewportGridService.getActiveViewportId();
  const viewport = () => services.cornerstoneViewportService.getCornerstoneViewport(viewportId());
  const pane = () => document.querySelector("[data-cy=viewport-pane]");

  function inViewport(seriesUid) {
    if (!pane() || !viewportId()) return null;
    const [uid] = services.viewportGridService.getDisplaySetsUIDsForViewport(viewportId()) ?? [];
    const shown = uid && services.displaySetService.getDisplaySetByUID(uid);
    return shown && (!seriesUid || shown.SeriesInstanceUID === seriesUid) ? shown : null;
  }

  const isRendered = () => viewport()?.viewportStatus === "rendered";

  function sourceOf(imageId) {
    const [, instance, frame] = imageId.match(/instances\/([^/]+)\/frames\/(\d+)/);
    return [instance, Number(frame)];
  }

  // The first series is hung, or the viewport has OHIF's word that it cannot be.
  const started = () => Boolean(inViewport() && (isRendered() || pane()?.innerText.trim()));

  function image(seriesUid) {
    if (!inViewport(seriesUid) || !isRendered()) return null;
    const shown = viewport().getCornerstoneImage();
    return shown?.imageId.includes(`/series/${seriesUid}/`) ? sourceOf(shown.imageId) : null;
  }

  function text(seriesUid) {
    const title = inViewport(seriesUid)?.instance.ConceptNameCodeSequence[0].CodeMeaning;
    return title && pane()?.innerText.includes(title) ? pane().innerText : null;
  }

  // Rows of source instance, frame, segment number and the indices of its pixels, as JSON, which
  // leaves the browser far sooner than arrays do.
  function labels(seriesUid) {
    const id = inViewport(seriesUid)?.displaySetInstanceUID;
    const { segmentationService } = services;
    if (!id || !isRendered()) return null;
    const drawn = segmentationService.getSegmentationRepresentations(viewportId(), {
      segmentationId: id,
    });
    if (!drawn.length) return null;
    const { imageIds } = segmentationService.getSegmentation(id).representationData.Labelmap;
    const rows = imageIds.flatMap((imageId) => {
      const layer = cornerstone.cache.getImage(imageId);
      const pixels = layer.voxelManager.getScalarData();
      const indices = {};
      for (let index = 0; index < pixels.length; index++) {
        if (pixels[index]) (indices[pixels[index]] ??= []).push(index);
      }
      const source = sourceOf(layer.referencedImageId);
      return Object.entries(indices).map(([segment, all]) => [...source, Number(segment), all]);
    });
    return JSON.stringify(rows);
  }

  // OHIF shows a measurement report on one series only: that of its first group.
  function reachableGroups(seriesUid) {
    const report = inViewport(seriesUid);
    if (!report?.isLoaded) return null;
    // OHIF swallows its own error for these two, and leaves the viewport black.
    if (!report.measurements.length) throw Error("OHIF found no measurement group");
    const bare = report.measurements.find(({ coords }) => !coords[0]?.GraphicType);
    if (bare) throw Error(`OHIF found no coordinates in the group ${bare.TrackingIdentifier}`);
    if (!isRendered()) return null;
    const stack = viewport().getImageIds();
    if (!stack.includes(report.measurements[0]?.imageId)) return null;
    return report.measurements.flatMap(({ imageId }, n) => (stack.includes(imageId) ? [n] : []));
  }

  // Scrolls to a group's image, and reads its graphic back from the SVG that lies over it.
  function graphic([seriesUid, number]) {
    const group = inViewport(seriesUid).measurements[number];
    const view = viewport();
    if (view.getCurrentImageId() !== group.imageId) {
      view.setImageIdIndex(view.getImageIds().indexOf(group.imageId));
    }
    if (view.getCornerstoneImage()?.imageId !== group.imageId) return null;
    const nodes = cornerstoneTools.store.state.svgNodeCache[`${view.id}:${view.renderingEngineId}`];
    const [line, label] = ["line::0", "text::1"].map(
      (part) => nodes?.[`${group.TrackingUniqueIdentifier}::${part}`]?.domRef,
    );
    if (!line?.isConnected || !label) {
      view.render(); // OHIF may have painted before it knew which groups belong to the viewport
      return null;
    }
    const ends = [1, 2].map((end) => ["x", "y"].map((axis) => +line.getAttribute(axis + end)));
    // A point is drawn as an arrow that ends on it.
    const points = (group.coords[0].GraphicType === "POINT" ? ends.slice(1) : ends).map((end) =>
      Array.from(view.canvasToWorld(end)),
    );
    return {
      tracking_id: group.TrackingIdentifier,
      source: sourceOf(group.imageId),
      points,
      label: Array.from(label.querySelectorAll("tspan"), (span) => span.textContent),
    };
  }

  return { started, image, text, labels, reachableGroups, graphic };
})();
