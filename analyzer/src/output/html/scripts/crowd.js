// Draws the shapes that are too small or too many to be seen one by one. Each costs four additions,
// whatever its size, and one pass over the pixels then finds which are covered.

class Crowd {
  /** From the lowest to the highest. */
  static TINTS = ["first", "even", "odd", "registration", "faint", "ink", "release", "stale"];

  /** Where others lie beneath, they show through. */
  static OPACITIES = [1, 1, 1, 0.45, 0.5, 0.5, 0.5, 0.9];

  reset(area) {
    const [width, height] = [Math.ceil(area.width) + 2, Math.ceil(area.height) + 2];
    if (width !== this.width || height !== this.height) {
      Object.assign(this, { width, height, canvas: new OffscreenCanvas(width, height), spare: [] });
      this.image = new ImageData(width, height);
    }
    Object.assign(this, { area, corners: [] });
  }

  add(scene, shape, left, right, top, bottom) {
    const { area, width } = this;
    const { kind } = scene.labels[shape];
    const tint = LAYERS[kind] === 0 ? pageTint(scene.number[shape]) : CROWD_TINTS[kind];
    // Of a transfer, only the beginning is drawn.
    if (LAYERS[kind] >= LAYERS.transfer) right = left;
    if (right < area.left) return;
    const corners = (this.corners[tint] ??= (this.spare[tint] ??= new Int32Array(width * this.height)).fill(0));
    const x0 = Math.max(0, left - area.left) | 0;
    const y0 = Math.max(0, top - area.top) | 0;
    const x1 = Math.max(x0 + 1, Math.min(area.width, right - area.left) | 0);
    const y1 = Math.max(y0 + 1, Math.min(area.height, bottom - area.top) | 0);
    corners[y0 * width + x0]++;
    corners[y0 * width + x1]--;
    corners[y1 * width + x0]--;
    corners[y1 * width + x1]++;
  }

  draw(pen, colours) {
    if (!this.corners.length) return;
    const { width, height, image } = this;
    const pixels = new Uint32Array(image.data.buffer).fill(0);
    this.corners.forEach((corners, tint) => {
      const columns = new Int32Array(width);
      for (let at = 0, y = 0; y < height; y++) {
        for (let covers = 0, x = 0; x < width; x++, at++) {
          covers += columns[x] += corners[at];
          if (covers) pixels[at] |= 1 << tint;
        }
      }
    });
    const blends = blendsOf(colours);
    for (let at = 0; at < pixels.length; at++) pixels[at] = blends[pixels[at]];
    this.canvas.getContext("2d").putImageData(image, 0, 0);
    pen.drawImage(this.canvas, this.area.left, this.area.top);
  }
}

const CROWD_TINTS = { registration: 3, copy: 4, transfer: 5, release: 6, free: 6, remark: 7, stale: 7 };

/** The pixel for each set of tints. */
function blendsOf(colours) {
  const blends = new Uint8ClampedArray(4 << Crowd.TINTS.length);
  for (let set = 1; set < 1 << Crowd.TINTS.length; set++) {
    const highest = 31 - Math.clz32(set);
    const [below, colour] = [4 * (set - (1 << highest)), colours[Crowd.TINTS[highest]]];
    const opacity = below ? Crowd.OPACITIES[highest] : 1;
    for (let channel = 0; channel < 3; channel++) {
      const own = parseInt(colour.slice(1 + 2 * channel, 3 + 2 * channel), 16);
      blends[4 * set + channel] = opacity * own + (1 - opacity) * blends[below + channel];
    }
    blends[4 * set + 3] = 255;
  }
  return new Uint32Array(blends.buffer);
}
