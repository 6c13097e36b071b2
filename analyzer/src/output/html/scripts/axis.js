// An axis that gives each interval between two knots a length of its own, and the part of it in view.

class Axis {
  /** Knots lie between 0 and 1. */
  constructor(weights) {
    this.knots = new Float64Array(weights.length + 1);
    this.knots.set(weights, 1);
    const sums = runningSums(Float64Array, this.knots);
    this.knots = sums.map((sum) => sum / (sums.at(-1) || 1));
    this.show(0, weights.length, 0.01);
  }

  /** From one knot to another, with a share of that to spare on both sides. */
  show(first, last, margin) {
    const spare = (this.knots[last] - this.knots[first] || 1) * margin;
    [this.start, this.end] = [this.knots[first] - spare, this.knots[last] + spare];
  }

  /** Where the view's start and end are drawn. */
  place(startPixel, endPixel) {
    this.origin = startPixel;
    this.scale = (endPixel - startPixel) / (this.end - this.start);
  }

  pixelAt(position) {
    return this.origin + (position - this.start) * this.scale;
  }

  pixel(knot) {
    return this.pixelAt(this.knots[knot]);
  }

  positionAt(pixel) {
    return this.start + (pixel - this.origin) / this.scale;
  }

  /** `share` is of the view. Part of the axis always stays in it. */
  pan(share) {
    const length = this.end - this.start;
    this.start = clamp(this.start + share * length, -0.8 * length, 1 - 0.2 * length);
    this.end = this.start + length;
  }

  /** What lies at `share` of the view stays there. */
  zoom(factor, share = 0.5) {
    const length = clamp((this.end - this.start) / factor, 1e-13, 1.2);
    this.start += share * (this.end - this.start - length);
    this.end = this.start + length;
    if (factor < 1 && length >= 1) this.start = (1 - length) / 2;
    this.end = this.start + length;
    this.pan(0);
  }
}
