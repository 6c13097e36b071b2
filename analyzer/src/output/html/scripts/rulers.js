// Labels the axes, and marks where addresses were cut out.

const MAX_GAPS = 400;

function drawGaps({ pen, colours, scene, area, y }) {
  const [first, last] = [Math.max(0, search(y.knots, y.start) - 1), search(y.knots, y.end)];
  for (let at = first; at < last && last - first < MAX_GAPS; at++) {
    if (scene.isUsed[at]) continue;
    const [top, bottom] = [Math.max(area.top, y.pixel(at + 1)), Math.min(area.bottom, y.pixel(at))];
    if (bottom <= top) continue;
    pen.fillStyle = colours.panel;
    pen.fillRect(area.left, top, area.width, bottom - top);
    if (bottom - top < 16) continue;
    write(pen, `${bytes(scene.lengths[at])} cut out`, area.right - 6, (top + bottom) / 2, colours.faint, "right");
  }
}

function drawAddressRuler({ pen, colours, scene, area, y, focus }) {
  const knots = (focus?.steps ?? []).flatMap((step) => [step.low, step.high]);
  for (let pixel = area.bottom; pixel > area.top; pixel -= 6) knots.push(search(y.knots, y.positionAt(pixel)));
  const taken = [];
  pen.font = "11px ui-monospace, monospace";
  for (const knot of knots) {
    const pixel = y.pixel(knot);
    if (pixel < area.top || pixel > area.bottom || taken.some((other) => Math.abs(other - pixel) < 20)) continue;
    taken.push(pixel);
    line(pen, colours.faint, 1, [[area.left - 4, pixel], [area.left, pixel]]);
    write(pen, hex(scene.addresses[knot]), area.left - 7, pixel, colours.faint, "right");
  }
  pen.font = FONT;
  write(pen, "address ↑", area.left - 7, area.top - 12, colours.ink, "right");
}

function drawTimeRuler({ pen, colours, scene, area, x, isByClock }) {
  const ticks = [];
  for (let pixel = area.left + 30; pixel < area.right - 30; pixel += 110) {
    // Between two events, only the clock's own axis has a meaning.
    const position = isByClock ? clamp(x.positionAt(pixel), 0, 1) : x.knots[search(x.knots, x.positionAt(pixel))];
    const at = x.pixelAt(position);
    if (at > area.right - 30 || at < (ticks.at(-1)?.at ?? -Infinity) + 90 || at < area.left) continue;
    ticks.push({ at, time: interpolate(x.knots, scene.times, position) });
  }
  ticks.forEach(({ at, time }, index) => {
    const distances = [ticks[index - 1], ticks[index + 1]].filter(Boolean).map((other) => Math.abs(other.time - time));
    line(pen, colours.faint, 1, [[at, area.bottom], [at, area.bottom + 4]]);
    write(pen, duration(time, Math.min(time / 100, ...distances)), at, area.bottom + 13, colours.faint, "center");
  });
  write(pen, "time →", area.left - 7, area.bottom + 13, colours.ink, "right");
}
