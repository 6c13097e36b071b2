// Draws the shapes that are large enough to be seen one by one.

const RIBBON = 20;

function hatching(pen, colour) {
  const tile = new OffscreenCanvas(10, 10);
  for (const shift of [-10, 0, 10]) line(tile.getContext("2d"), `${colour}70`, 1, [[shift, 10], [shift + 10, 0]]);
  return pen.createPattern(tile, "repeat");
}

/** The first generation's colour never returns, lest its pages seem to. */
function pageTint(generation) {
  return generation === 1 ? 0 : 1 + (generation % 2);
}

function pageColour(colours, generation) {
  return colours[Crowd.TINTS[pageTint(generation)]];
}

/** The first of `texts` that fits. */
function fitting(pen, texts, width) {
  return texts.find((text) => pen.measureText(text).width <= width);
}

function outline(pen, colour, width, { left, right, top, bottom }, dashes) {
  line(pen, colour, width, [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]], dashes);
}

function drawPages({ pen, colours, scene }, shape, box) {
  const isImplied = scene.labels[shape].kind === "impliedPages";
  pen.fillStyle = pageColour(colours, scene.number[shape]);
  pen.fillRect(box.left, box.top, box.width, box.height);
  outline(pen, colours.faint, 1, box, isImplied ? [4, 3] : []);
}

function namePages({ pen, colours, scene }, shape, box) {
  if (box.width < 50 || box.height < 26) return;
  const [size, generation] = [bytes(sizeOf(scene, shape)), scene.number[shape]];
  const { what } = scene.labels[shape];
  const lines = [[`${size} of ${what}`, size]];
  if (box.height > 60) lines.push([`pages, generation ${generation}`, `generation ${generation}`, `gen. ${generation}`]);
  lines.forEach((texts, row) => {
    pen.font = row ? `bold ${FONT}` : FONT;
    const [text, y] = [fitting(pen, texts, box.width - 14), box.bottom - 10 - 16 * row];
    if (!text) return;
    pen.fillStyle = pageColour(colours, generation);
    pen.fillRect(box.left + 4, y - 8, pen.measureText(text).width + 6, 16);
    write(pen, text, box.left + 7, y, colours.ink);
  });
  pen.font = FONT;
}

/** A frame, so that the pages show through, under a ribbon that runs across their generations. */
function drawFrame({ pen, colours, hatch }, kind, box, texts, textRight, dashes) {
  const colour = colours[kind];
  if (kind === "stale") {
    pen.fillStyle = hatch;
    pen.fillRect(box.left, box.top, box.width, box.height);
  }
  outline(pen, colour, box.height > 12 ? 2 : 1, box, dashes);
  const ribbon = box.height > 2 * RIBBON ? RIBBON : box.height / 4;
  pen.fillStyle = colour;
  pen.fillRect(box.left, box.top, box.width, ribbon);
  if (ribbon < RIBBON) return;
  pen.font = `bold ${FONT}`;
  write(pen, fitting(pen, texts, textRight - box.left - 12) ?? "", box.left + 7, box.top + RIBBON / 2, colours.paper);
  pen.font = FONT;
}

function drawRegistration(plot, shape, box) {
  const { scene, layers, x } = plot;
  const { what } = scene.labels[shape];
  // The ribbon of its stale part would cut the text off.
  const stale = layers[LAYERS.stale].find((it) => scene.to[it] === scene.to[shape] && scene.high[it] === scene.high[shape]);
  const textRight = stale === undefined ? box.right : Math.min(box.right, x.pixel(scene.from[stale]));
  drawFrame(plot, "registration", box, [what, "registration"], textRight);
}

function drawStale(plot, shape, box) {
  const texts = [`stale: the ${plot.scene.labels[shape].what} still holds the old pages`, "stale: holds the old pages", "stale"];
  drawFrame(plot, "stale", box, texts, box.right);
}

function glyph(pen, points, fillColour, edgeColour) {
  line(pen, edgeColour, 1.5, [...points, points[0], points[1]]);
  pen.fillStyle = fillColour;
  pen.fill();
}

/** A stroke over its bytes where it began, and a tail to its end or its last repeat. */
function drawTransfer({ pen, colours, scene }, shape, box) {
  const { kind, what } = scene.labels[shape];
  const isMpi = kind === "transfer";
  const [colour, x, y] = [isMpi ? colours.ink : colours.faint, box.left, box.top + box.height * (isMpi ? 0.4 : 0.6)];
  line(pen, colour, isMpi ? 1.5 : 0.5, [[x, box.top], [x, box.bottom]]);
  line(pen, colour, 1, [[x, y], [box.right, y]], scene.number[shape] > 1 ? [2, 3] : []);
  const radius = Math.min(5, box.height / 3);
  for (const [access, tip] of [["read", -radius], ["write", radius]]) {
    if (!what.includes(access)) continue;
    glyph(pen, [[x - radius, y - tip], [x + radius, y - tip], [x, y + tip]], isMpi ? colour : colours.paper, colour);
  }
}

function drawEvent({ pen, colours, scene }, shape, box) {
  const [x, radius] = [box.left, Math.min(5, box.height / 3)];
  if (scene.labels[shape].kind === "remark") {
    const y = box.top + box.height * 0.25;
    line(pen, colours.stale, 1, [[x, box.top], [x, box.bottom]]);
    glyph(pen, [[x - radius, y], [x, y - radius], [x + radius, y], [x, y + radius]], colours.stale, colours.stale);
  } else {
    const y = box.top + box.height / 2;
    line(pen, colours.release, 2, [[x, box.top], [x, box.bottom]]);
    for (const side of [-radius, radius]) line(pen, colours.release, 2, [[x - radius, y - side], [x + radius, y + side]]);
  }
}

/** From the lowest to the highest. */
const LAYERS = { pages: 0, impliedPages: 0, registration: 1, stale: 2, copy: 3, transfer: 3, release: 4, free: 4, remark: 4 };
const PAINTERS = [drawPages, drawRegistration, drawStale, drawTransfer, drawEvent];
