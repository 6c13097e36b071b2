// Pans and zooms the plot, by pointer and by key.

function pan(across, up) {
  if (!plot.scene) return;
  plot.x.pan(across);
  plot.y.pan(up);
  redraw();
}

function zoom(factor) {
  if (!plot.scene) return;
  plot.x.zoom(factor);
  plot.y.zoom(factor);
  redraw();
}

function zoomAtPointer(event) {
  const { scene, area, x, y } = plot;
  if (!scene) return;
  event.preventDefault();
  // Shift turns the wheel sideways, and some browsers count in lines.
  const pixels = (event.deltaY || event.deltaX) * (event.deltaMode ? 30 : 1);
  const factor = Math.exp(-clamp(pixels, -300, 300) / 400);
  if (!event.altKey) x.zoom(factor, (event.offsetX - area.left) / area.width);
  if (!event.shiftKey) y.zoom(factor, (area.bottom - event.offsetY) / area.height);
  redraw();
}

/** Runs the action of a key, unless it is being typed somewhere or belongs to the browser. */
function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    const isTaken = event.ctrlKey || event.metaKey || event.target.matches("input, select");
    if (isTaken || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  });
}

function listenToGestures() {
  const [canvas, pinned] = [byId("plot"), byId("pinned")];
  let held = null;
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    held = event;
  };
  canvas.onlostpointercapture = () => (held = null);
  canvas.onpointermove = (event) => {
    if (!plot.scene) return;
    if (!held) return showTooltip(describeAll(shapesAt(event.offsetX, event.offsetY)), event.clientX, event.clientY);
    pan((held.clientX - event.clientX) / plot.area.width, (event.clientY - held.clientY) / plot.area.height);
    held = event;
  };
  pinned.onpointermove = (event) => {
    const isOver = plot.scene?.pinned.length && event.offsetX >= plot.area.left;
    showTooltip(isOver ? [pinnedAt(plot, event.offsetX)] : [], event.clientX, event.clientY);
  };
  canvas.onpointerleave = pinned.onpointerleave = canvas.onblur = hideTooltip;
  canvas.addEventListener("wheel", zoomAtPointer, { passive: false });
  byId("zoom-in").onclick = () => zoom(1.6);
  byId("zoom-out").onclick = () => zoom(1 / 1.6);
  onKeys(canvas, {
    ArrowLeft: () => pan(-0.15, 0),
    ArrowRight: () => pan(0.15, 0),
    ArrowUp: () => pan(0, 0.15),
    ArrowDown: () => pan(0, -0.15),
    "+": () => zoom(1.6),
    "=": () => zoom(1.6),
    "-": () => zoom(1 / 1.6),
    ",": () => describeNext(-1),
    ".": () => describeNext(1),
    Escape: redraw,
  });
}
