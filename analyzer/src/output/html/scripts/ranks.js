// The rank filter, the list of processes, and a bar for each of them.

/** A test of ranks for text such as "0-3, 9", or null if it is not that. */
function parseRanks(text) {
  const words = text.trim().replace(/\s*[-–]\s*/g, "-").split(/[\s,]+/).filter(Boolean);
  if (!words.length || words.join().toLowerCase() === "all") return () => true;
  const ranges = words.map((word) => /^(\d+)(?:-(\d+))?$/.exec(word));
  if (ranges.includes(null)) return null;
  return (rank) => ranges.some(([, first, last = first]) => +first <= rank && rank <= +last);
}

function isHitBy(finding, process) {
  return process.job === finding?.job && finding.ranks[search(finding.ranks, process.rank)] === process.rank;
}

function processName(process) {
  const job = contents.jobs.length > 1 ? ` of job ${process.job}` : "";
  return `${process.isChild ? "a child of " : ""}rank ${process.rank}${job}, pid ${process.pid} on ${process.host}`;
}

function listProcesses(processes) {
  fill(byId("process"), processes.map((process) => new Option(processName(process), process.number)));
}

function barWidth(processes) {
  return Math.min(32, byId("ranks").clientWidth / processes.length);
}

function drawRanks(processes, current, finding) {
  const canvas = byId("ranks");
  const [pen, colours, width] = [blank(canvas), currentColours(), barWidth(processes)];
  const peak = processes.reduce((most, process) => Math.max(most, process.peak), 0);
  const [bottom, height, drawn] = [canvas.clientHeight - 7, canvas.clientHeight - 26, width > 4 ? width - 2 : Math.max(1, width)];
  processes.forEach((process, at) => {
    const bar = Math.max(1, (height * process.peak) / (peak || 1));
    pen.fillStyle = colours.first;
    pen.fillRect(at * width, bottom - bar, drawn, bar);
    pen.fillStyle = colours.stale;
    if (isHitBy(finding, process)) pen.fillRect(at * width, bottom + 2, drawn, 4);
  });
  const left = processes.indexOf(current) * width;
  if (left >= 0) outline(pen, colours.ink, 1, boxOf(left + 0.5, left + drawn - 0.5, bottom - height, bottom));
  const title = `peak pinned by rank, up to ${bytes(peak)}`;
  write(pen, fitting(pen, [`${title}; underlined: this finding`, title].slice(finding ? 0 : 1), canvas.clientWidth) ?? "", 0, 8, colours.faint);
}

function listenToRanks(shownProcesses, choose) {
  const canvas = byId("ranks");
  const under = (event) => shownProcesses()[Math.floor(event.offsetX / barWidth(shownProcesses()))];
  canvas.onclick = (event) => under(event) && choose(under(event));
  canvas.onpointerleave = hideTooltip;
  canvas.onpointermove = (event) => {
    const process = under(event);
    const parts = process ? [element("div", `${processName(process)}: peak ${bytes(process.peak)} pinned`)] : [];
    showTooltip(parts, event.clientX, event.clientY);
  };
}
