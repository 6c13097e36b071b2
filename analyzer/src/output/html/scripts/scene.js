// Unpacks one process's picture, which packing.rs made.
//
// A shape is a position in the columns. Its `from` and `to` are positions in `times`, and its
// `low` and `high` in `addresses`.

const [IS_OPEN, IS_REMAINDER, IS_ESTIMATED] = [1, 2, 4];

async function unpack(base64) {
  const text = atob(base64);
  const deflated = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) deflated[at] = text.charCodeAt(at);
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const packed = await new Response(stream).json();

  const [low, from] = [runningSums(Int32Array, packed.low), runningSums(Int32Array, packed.from)];
  const addresses = new BigUint64Array(packed.addresses.length);
  let address = 0n;
  packed.addresses.forEach((step, at) => (addresses[at] = address += BigInt(`0x${step}`)));
  const scene = {
    count: low.length,
    times: runningSums(Float64Array, packed.times),
    addresses,
    // The bytes from each address to the next.
    lengths: Float64Array.from(packed.addresses.slice(1), (step) => parseInt(step, 16)),
    low,
    high: low.map((start, shape) => start + packed.height[shape]),
    from,
    to: from.map((start, shape) => start + packed.duration[shape]),
    number: packed.number,
    flags: packed.flags,
    labels: packed.label.map((label) => packed.text.labels[label]),
    pinned: packed.pinned,
    stories: new Map(packed.text.stories),
  };
  return { ...scene, isUsed: usedIntervals(scene) };
}

function runningSums(Type, differences) {
  const sums = new Type(differences);
  for (let at = 1; at < sums.length; at++) sums[at] += sums[at - 1];
  return sums;
}

/** For each address but the last, whether any shape lies just above it. */
function usedIntervals(scene) {
  const changes = new Int32Array(scene.addresses.length);
  for (let shape = 0; shape < scene.count; shape++) {
    changes[scene.low[shape]]++;
    changes[scene.high[shape]]--;
  }
  return runningSums(Int32Array, changes).slice(0, -1);
}

function sizeOf(scene, shape) {
  return Number(scene.addresses[scene.high[shape]] - scene.addresses[scene.low[shape]]);
}

/** The first position in a sorted list whose value is not below `value`, or else the last. */
function search(sorted, value) {
  let [low, high] = [0, sorted.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Maps `value` from one sorted list to another, in proportion between their entries. */
function interpolate(from, to, value) {
  const next = Math.max(1, search(from, value));
  const part = clamp((value - from[next - 1]) / (from[next] - from[next - 1] || 1), 0, 1);
  return to[next - 1] + part * (to[next] - to[next - 1]);
}
