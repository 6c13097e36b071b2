// Chooses the axes. Addresses are sparse and events cluster, so neither axis is linear: each gives
// room to what there is to see, and most of it to the story that is being told.

/** The steps that have a place in the scene, each with its knots. */
function focusOn(scene, story) {
  const knots = (step) => ({
    knot: search(scene.times, step.time),
    low: search(scene.addresses, BigInt(step.address)),
    high: search(scene.addresses, BigInt(step.address) + BigInt(step.length)),
  });
  const steps = story.steps.map((step, index) => ({ ...step, index }));
  const placed = steps.filter((step) => step.time !== null).map((step) => ({ ...step, ...knots(step) }));
  const visible = placed.filter((step) => step.high > step.low);
  // A story with no address, as of a leak, is about all that its lines made.
  const isPart = visible.length
    ? (shape) => visible.some((step) => scene.low[shape] < step.high && step.low < scene.high[shape])
    : (shape) => steps.some((step) => step.place && step.place === scene.labels[shape].place);
  const members = Uint8Array.from({ length: scene.count }, (_, shape) => isPart(shape));
  return { rule: story.rule, steps: visible, last: steps.length - 1, members: members.includes(1) ? members : null };
}

function total(weights, first, last) {
  return weights.subarray(first, last).reduce((sum, weight) => sum + weight, 0);
}

function stretch(weights, first, last, sum) {
  const factor = sum / total(weights, first, last);
  for (let at = first; at < last; at++) weights[at] *= factor;
}

function timeAxis(scene, focus, isByClock) {
  const weights = scene.times.slice(1).map((time, at) => (isByClock ? time - scene.times[at] : 1));
  if (!focus?.steps.length) return new Axis(weights);

  const isOurs = new Uint8Array(scene.times.length);
  focus.members.forEach((isMember, shape) => {
    if (isMember) isOurs[scene.from[shape]] = isOurs[scene.to[shape]] = 1;
  });
  const told = [...new Set(focus.steps.map((step) => step.knot))].sort((a, b) => a - b);
  let [first, last] = [told[0], told.at(-1)];
  if (!isByClock) {
    [first, last] = [Math.min(first, isOurs.indexOf(1)), Math.max(last, isOurs.lastIndexOf(1))];
    const ours = total(isOurs, 0, isOurs.length);
    const slight = Math.min(0.1, (0.2 * ours) / weights.length);
    weights.forEach((_, at) => (weights[at] = isOurs[at + 1] ? 1 : slight));
    // However long the loop between two steps, each step keeps its room.
    const stops = [first, ...told, last];
    for (let at = 1; at < stops.length; at++) {
      const events = total(weights, stops[at - 1], stops[at]);
      stretch(weights, stops[at - 1], stops[at], 2.5 + Math.min(events / 1.6, 5 + Math.log10(1 + events)));
    }
  }
  const axis = new Axis(weights);
  axis.show(first, last > first ? last : Math.min(first + 1, weights.length), 0.04);
  return axis;
}

function addressAxis(scene, focus) {
  const weights = scene.lengths.map((length, at) => (scene.isUsed[at] ? length ** 0.25 : 8));
  if (!focus?.steps.length) return new Axis(weights);

  const { steps } = focus;
  const [first, last] = [Math.min(...steps.map((it) => it.low)), Math.max(...steps.map((it) => it.high))];
  const around = total(weights, first, last);
  // The story's own bytes are to scale, unless that would hide one of its steps.
  const isTold = (at) => steps.some((step) => step.low <= at && at < step.high);
  let toldBytes = 0;
  for (let at = first; at < last; at++) toldBytes += isTold(at) ? scene.lengths[at] : 0;
  for (let at = first; at < last; at++) {
    weights[at] = isTold(at) ? scene.lengths[at] / toldBytes : (0.2 * weights[at]) / around;
  }
  for (const { low, high } of steps) stretch(weights, low, high, Math.max(0.3, total(weights, low, high)));
  stretch(weights, first, last, 4 * around);
  const axis = new Axis(weights);
  axis.show(first, last, 0.07);
  return axis;
}
