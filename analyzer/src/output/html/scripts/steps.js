// The numbered steps of a story: a caption above the plot, and a line down to the bytes.

const CAPTIONS = {
  allocation: "allocates",
  registration: "registers",
  "first-use": "transfers",
  release: "releases",
  reallocation: "gets the address",
  export: "exports",
  mapping: "maps",
  transfer: "begins",
  use: "uses it",
};
const MARKER_BOTTOM = 53;

function makeMarkers(focus) {
  const markers = (focus?.steps ?? []).map((step) => {
    const marker = element(
      step.index === focus.last ? "button.marker.last" : "button.marker",
      element("span.api", step.api === "unknown" ? "an unseen call" : step.api),
      element("span", CAPTIONS[step.role] ?? step.role),
      element("span.number", `${step.index + 1}`),
    );
    marker.title = step.label;
    marker.onclick = () => pointOutStep(step.index);
    return (step.marker = marker);
  });
  fill(byId("markers"), markers);
}

function drawLeaders({ pen, colours, area, x, y, focus }) {
  const steps = focus?.steps ?? [];
  for (const step of steps) step.marker.hidden = x.pixel(step.knot) < area.left || x.pixel(step.knot) > area.right;
  const shown = steps.filter((step) => !step.marker.hidden).sort((a, b) => a.knot - b.knot);
  // Captions that would collide move apart.
  for (const { marker } of shown) Object.assign(marker.style, { left: 0, maxWidth: `${area.width / shown.length}px` });
  const [halves, places] = [shown.map((step) => step.marker.offsetWidth / 2), shown.map((step) => x.pixel(step.knot))];
  for (let at = 0, edge = area.left - 40; at < shown.length; edge = places[at] + halves[at++]) {
    places[at] = Math.max(places[at], edge + halves[at]);
  }
  for (let at = shown.length - 1, edge = area.right; at >= 0; edge = places[at] - halves[at--]) {
    places[at] = Math.min(places[at], edge - halves[at]);
  }
  shown.forEach((step, at) => {
    step.marker.style.left = `${places[at]}px`;
    const [pixel, top] = [x.pixel(step.knot), clamp(y.pixel(step.high), area.top, area.bottom)];
    const colour = step.index === focus.last ? colours.stale : colours.ink;
    line(pen, colour, 1, [[places[at], MARKER_BOTTOM], [pixel, area.top], [pixel, top]]);
  });
}

function stressLastStep({ pen, colours, focus }) {
  const step = focus?.steps.find(({ index }) => index === focus.last);
  if (!step) return;
  const box = knotBox(step.knot, step.knot, step.low, step.high);
  line(pen, colours.stale, 5, [[box.left, box.top], [box.left, box.bottom]]);
}

/** The transfer that something intruded on, for as long as it had its buffer. */
function drawFlight(plot) {
  const { scene, focus, layers } = plot;
  const step = focus?.steps.find(({ role }) => role === "transfer");
  const shape = layers[LAYERS.transfer].find((it) => scene.from[it] === step?.knot);
  if (shape === undefined) return;
  const box = shapeBox(shape);
  const text = scene.number[shape] > 1 ? "in flight, from the first repeat to the last" : "in flight";
  drawFrame(plot, "faint", box, [text, "in flight"], box.right);
}

/** Where no cache was running, the story is of the registration that one would have made. */
function drawImaginedRegistration(plot) {
  const [use, release] = ["first-use", "release"].map((role) => plot.focus?.steps.find((step) => step.role === role));
  if (!use || !release || plot.focus.rule !== "stale-registration") return;
  const held = knotBox(use.knot, release.knot, use.low, use.high);
  drawFrame(plot, "registration", held, ["a cache would register it", "if registered"], held.right, [6, 4]);
  const stale = knotBox(release.knot, plot.scene.times.length - 1, Math.max(use.low, release.low), Math.min(use.high, release.high));
  const texts = ["a cache that missed the release would hold the old pages", "would hold the old pages", "if missed"];
  drawFrame(plot, "stale", stale, texts, stale.right, [6, 4]);
}
