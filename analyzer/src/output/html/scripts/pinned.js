// Pinned bytes, on the plot's own time axis.

function drawPinned({ colours, scene, area, x }) {
  const canvas = byId("pinned");
  const pen = blank(canvas);
  if (!scene) return;
  if (!scene.pinned.length) return write(pen, "No pinned memory was recorded.", area.left, 20, colours.faint);
  const [top, bottom] = [7, canvas.clientHeight - 7];
  const peak = scene.pinned.reduce((most, [, count]) => Math.max(most, count), 0);
  const level = (count) => bottom - ((bottom - top) * count) / (peak || 1);

  // Each column shows the most that was pinned during it.
  const columns = new Float64Array(Math.ceil(area.width));
  const column = (time) => x.pixelAt(interpolate(scene.times, x.knots, time)) - area.left;
  let start = column(scene.pinned[0]?.[0] ?? 0);
  scene.pinned.forEach(([, count], at) => {
    const end = column(scene.pinned[at + 1]?.[0] ?? Infinity);
    for (let pixel = Math.max(0, Math.floor(start)); pixel < Math.min(end, columns.length); pixel++) {
      columns[pixel] = Math.max(columns[pixel], count);
    }
    start = end;
  });
  const points = Array.from(columns, (count, pixel) => [area.left + pixel, level(count)]);
  line(pen, colours.registration, 1.5, points);
  pen.lineTo(area.right, bottom);
  pen.lineTo(area.left, bottom);
  pen.fillStyle = `${colours.registration}30`;
  pen.fill();

  write(pen, `peak ${bytes(peak)}`, area.left - 7, top, colours.faint, "right");
  write(pen, "pinned", area.left - 7, (top + bottom) / 2, colours.ink, "right");
  write(pen, "0", area.left - 7, bottom, colours.faint, "right");
}

function pinnedAt({ scene, x }, pixel) {
  const time = interpolate(x.knots, scene.times, x.positionAt(pixel));
  const count = scene.pinned.findLast(([since]) => since <= time)?.[1] ?? 0;
  return element("div", `${bytes(count)} pinned at ${duration(time)}`);
}
