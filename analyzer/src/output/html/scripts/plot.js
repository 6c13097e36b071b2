// The plot of address against time: what is in view, and the order in which it is drawn.

const MAX_DETAILED = 1500;

const plot = { scene: null, focus: null, isByClock: false, inView: [], crowd: new Crowd(), isDue: false };

/** With no story, all of the scene is shown. */
function aim(scene, story) {
  plot.scene = scene?.count ? scene : null;
  plot.focus = plot.scene && story ? focusOn(scene, story) : null;
  if (plot.scene) {
    plot.x = timeAxis(scene, plot.focus, plot.isByClock);
    plot.y = addressAxis(scene, plot.focus);
  }
  makeMarkers(plot.focus);
  drawPlot();
}

function redraw() {
  if (!plot.isDue) requestAnimationFrame(drawPlot);
  plot.isDue = true;
}

function drawPlot() {
  const canvas = byId("plot");
  Object.assign(plot, { isDue: false, inView: [], pen: blank(canvas), colours: currentColours() });
  const { pen, colours, scene, x, y } = plot;
  hideTooltip();
  if (!scene) return drawPinned(plot);
  const left = 20 + 6.7 * Math.max(12, hex(scene.addresses.at(-1)).length);
  const area = boxOf(Math.round(left), canvas.clientWidth - 1, plot.focus?.steps.length ? 68 : 22, canvas.clientHeight - 22);
  if (area.width < 1 || area.height < 1) return;
  Object.assign(plot, { area, hatch: hatching(pen, colours.stale) });
  x.place(area.left, area.right);
  y.place(area.bottom, area.top);

  drawGaps(plot);
  drawLeaders(plot);
  pen.save();
  pen.beginPath();
  pen.rect(area.left, area.top, area.width, area.height);
  pen.clip();
  drawShapes();
  pen.restore();
  outline(pen, colours.line, 1, area);
  drawAddressRuler(plot);
  drawTimeRuler(plot);
  drawPinned(plot);
}

function boxOf(left, right, top, bottom) {
  return { left, right, top, bottom, width: right - left, height: bottom - top };
}

/** Cut off just outside the plot, so that labels stay in view and numbers small. */
function knotBox(from, to, low, high) {
  const { area, x, y } = plot;
  const across = (knot) => clamp(x.pixel(knot), area.left - 8, area.right + 8);
  const up = (knot) => clamp(y.pixel(knot), area.top - 2, area.bottom + 2);
  return boxOf(across(from), across(to), up(high), up(low));
}

function shapeBox(shape) {
  const { from, to, low, high } = plot.scene;
  return knotBox(from[shape], to[shape], low[shape], high[shape]);
}

/** Hands the small shapes in view to the crowd, and returns the others by layer. */
function sortOut() {
  const { scene, area, x, y, crowd, inView, focus } = plot;
  const [layers, roomy] = [PAINTERS.map(() => []), []];
  crowd.reset(area);
  const toCrowd = (shape) =>
    crowd.add(scene, shape, x.pixel(scene.from[shape]), x.pixel(scene.to[shape]), y.pixel(scene.high[shape]), y.pixel(scene.low[shape]));
  for (let shape = 0; shape < scene.count; shape++) {
    const [top, bottom] = [y.pixel(scene.high[shape]), y.pixel(scene.low[shape])];
    if (top > area.bottom || bottom < area.top) continue;
    if (x.pixel(scene.from[shape]) > area.right || x.pixel(scene.to[shape]) < area.left) continue;
    inView.push(shape);
    if (bottom - top >= 3) roomy.push(shape);
    else toCrowd(shape);
  }
  const isTold = (shape) => focus?.steps.some((step) => step.knot === scene.from[shape]);
  const isWide = (shape) => x.pixel(scene.to[shape]) - x.pixel(scene.from[shape]) >= 6;
  let room = MAX_DETAILED;
  for (const shape of roomy) {
    const isDetailed = roomy.length <= MAX_DETAILED || isTold(shape) || (isWide(shape) && room-- > 0);
    if (isDetailed) layers[LAYERS[scene.labels[shape].kind]].push(shape);
    else toCrowd(shape);
  }
  return layers;
}

function drawShapes() {
  const { pen, colours, crowd, focus } = plot;
  const paint = (painter, shapes) => {
    for (const shape of shapes) {
      pen.globalAlpha = focus?.members?.[shape] === 0 ? 0.2 : 1;
      painter(plot, shape, shapeBox(shape));
    }
    pen.globalAlpha = 1;
  };
  const layers = (plot.layers = sortOut());
  layers.forEach((shapes, layer) => {
    paint(PAINTERS[layer], shapes);
    if (layer !== LAYERS.pages) return;
    crowd.draw(pen, colours);
    stressLastStep(plot);
    drawImaginedRegistration(plot);
    drawFlight(plot);
  });
  paint(namePages, layers[LAYERS.pages].filter((shape) => focus?.members?.[shape] !== 0));
}
