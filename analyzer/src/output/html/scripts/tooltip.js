// Describes the shapes under the pointer, or the one that the keyboard has reached.

const MAX_DESCRIBED = 4;
const REACH = 5;

function describe(scene, shape) {
  const { kind, what, api, place } = scene.labels[shape];
  const [flags, number] = [scene.flags[shape], scene.number[shape]];
  const repeats = number > 1 ? `, ${counted(number, "time")}` : "";
  const title = {
    pages: `${what}, generation ${number}${flags & IS_REMAINDER ? ": what a release left" : ""}`,
    impliedPages: `${what} whose allocation was not seen, generation ${number}`,
    stale: `${what} whose pages are gone`,
    transfer: `MPI ${what}${repeats}`,
    copy: `GPU ${what}${repeats}`,
  }[kind];
  const [from, to] = [scene.times[scene.from[shape]], scene.times[scene.to[shape]]];
  const until = flags & IS_OPEN ? ", and never ended" : to > from ? `, for ${duration(to - from)}` : "";
  return element(
    "div",
    element("b", title ?? what),
    element("p", `${bytes(sizeOf(scene, shape))} at ${hex(scene.addresses[scene.low[shape]])}`),
    element("p", `at ${flags & IS_ESTIMATED ? "about " : ""}${duration(from)}${until}`),
    element("p.place", [api, place].filter(Boolean).join(" in ")),
  );
}

/** The highest first. */
function shapesAt(pointX, pointY) {
  const { scene, area, inView, x, y } = plot;
  if (!scene || pointX < area.left || pointY < area.top || pointY > area.bottom) return [];
  const layer = (shape) => LAYERS[scene.labels[shape].kind];
  const isHit = (shape) => {
    if (pointY < y.pixel(scene.high[shape]) - 1 || pointY > y.pixel(scene.low[shape]) + 1) return false;
    const left = x.pixel(scene.from[shape]);
    if (layer(shape) >= LAYERS.transfer) return Math.abs(pointX - left) <= REACH;
    return pointX >= left - 1 && pointX <= x.pixel(scene.to[shape]) + 1;
  };
  return inView.filter(isHit).sort((a, b) => layer(b) - layer(a));
}

function describeAll(shapes) {
  const more = shapes.length - MAX_DESCRIBED;
  const described = shapes.slice(0, MAX_DESCRIBED).map((shape) => describe(plot.scene, shape));
  return more > 0 ? [...described, element("div", `and ${more} more`)] : described;
}

function showTooltip(parts, clientX, clientY) {
  const tooltip = fill(byId("tooltip"), parts);
  tooltip.hidden = !parts.length;
  Object.assign(tooltip.style, { left: 0, top: 0 });
  const beside = (at, size, room) => `${Math.max(0, at + 14 + size > room ? at - 14 - size : at + 14)}px`;
  const [left, top] = [beside(clientX, tooltip.offsetWidth, innerWidth), beside(clientY, tooltip.offsetHeight, innerHeight)];
  Object.assign(tooltip.style, { left, top });
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}

function describeNext(direction) {
  const reached = plot.reached;
  drawPlot();
  const shapes = plot.inView.filter((shape) => plot.focus?.members?.[shape] !== 0);
  if (!shapes.length) return;
  const at = shapes.indexOf(reached);
  plot.reached = shapes.at(at < 0 ? Math.min(0, direction) : (at + direction) % shapes.length);
  const [box, corner] = [shapeBox(plot.reached), byId("plot").getBoundingClientRect()];
  outline(plot.pen, plot.colours.ink, 3, box, [6, 3]);
  showTooltip(describeAll([plot.reached]), corner.left + box.left, corner.top + box.top + box.height / 2);
}
