// What is chosen, and how the parts of the page follow it.

const contents = JSON.parse(byId("contents").textContent);
contents.findings.forEach((finding, number) => (finding.number = number));
contents.processes.forEach((process, number) => (process.number = number));

/** `findings` and `processes` are those that pass the filter. Only one process is kept unpacked. */
const chosen = { findings: [], processes: [], finding: null, process: null, unpacked: null, turn: 0 };

async function show(finding, process, isWhole = false) {
  const turn = ++chosen.turn;
  if (process !== chosen.process) chosen.unpacked = process?.packed ? unpack(process.packed) : null;
  Object.assign(chosen, { finding, process, isWhole });
  byId("picture").setAttribute("aria-busy", true);
  let [scene, problem] = [null, null];
  try {
    scene = await chosen.unpacked;
  } catch (error) {
    problem = `The picture cannot be unpacked, because this file is damaged or the browser too old: ${error.message}`;
  }
  if (turn !== chosen.turn) return;

  const story = scene?.stories.get(finding?.number);
  const isHere = story || (process && isHitBy(finding, process));
  const headline = isHere && !isWhole ? [levelOf(finding, story?.level), ` ${finding.message}`] : null;
  const isElsewhere = finding && !isHere ? ", which does not have the chosen finding" : "";
  fill(byId("headline"), headline ?? [process && `All memory of rank ${process.rank}${isElsewhere}`]);
  problem ??= whyEmpty(process, scene);
  Object.assign(byId("nothing"), { hidden: !problem, textContent: problem });
  byId("process").value = process?.number;
  byId("to-finding").disabled = !finding;
  showFinding(finding, story);
  showCoverage(process);
  drawRanks(chosen.processes, process, finding);
  aim(scene, story && !isWhole ? { ...story, rule: finding.rule } : null);
  byId("picture").setAttribute("aria-busy", false);
}

function whyEmpty(process, scene) {
  if (!process) return contents.processes.length ? "No process has such a rank." : "No process was traced.";
  if (!scene) return `Not drawn: ${process.leftOut.join("; ")}`;
  return scene.count ? null : "This process has no memory to draw. Coverage, below, says what is left out.";
}

/** Stays with the process that is shown if the finding is in it too. */
function chooseFinding(finding) {
  const passes = new Set(chosen.processes);
  const drawnIn = (finding?.drawnIn ?? []).map((number) => contents.processes[number]).filter((it) => passes.has(it));
  // One with no story, as of the budget, is best seen where the most was pinned.
  const hit = chosen.processes.filter((process) => isHitBy(finding, process)).sort((a, b) => b.peak - a.peak);
  const candidates = [drawnIn, hit.slice(0, 1)].find((list) => list.length) ?? chosen.processes;
  return show(finding, candidates.includes(chosen.process) ? chosen.process : candidates[0]);
}

function chooseProcess(process) {
  return show(chosen.finding, process, chosen.isWhole);
}

function applyFilter() {
  const passes = parseRanks(byId("filter").value);
  byId("filter").setAttribute("aria-invalid", !passes);
  if (!passes) return fill(byId("filtered"), ["Give ranks such as 0-3, 9"]);
  chosen.processes = contents.processes.filter((process) => passes(process.rank));
  chosen.findings = contents.findings.filter((finding) => finding.ranks.some(passes));
  const [shown, all] = [chosen.processes.length, contents.processes.length];
  fill(byId("filtered"), [shown < all && `${shown} of `, counted(all, "process")]);
  listProcesses(chosen.processes);
  listFindings(chosen.findings, chooseFinding);
  return chooseFinding(chosen.findings.includes(chosen.finding) ? chosen.finding : chosen.findings[0]);
}

function neighbour(list, current, direction) {
  return list.at((list.indexOf(current) + direction) % list.length);
}

const showWhole = () => show(chosen.finding, chosen.process, true);
byId("filter").oninput = applyFilter;
byId("process").onchange = (event) => chooseProcess(contents.processes[event.target.value]);
byId("to-finding").onclick = () => chooseFinding(chosen.finding);
byId("to-everything").onclick = showWhole;
byId("spacing").onchange = (event) => {
  plot.isByClock = event.target.value === "clock";
  chooseProcess(chosen.process);
};
onKeys(document, {
  n: () => chooseFinding(neighbour(chosen.findings, chosen.finding, 1)),
  p: () => chooseFinding(neighbour(chosen.findings, chosen.finding, -1)),
  "]": () => chooseProcess(neighbour(chosen.processes, chosen.process, 1)),
  "[": () => chooseProcess(neighbour(chosen.processes, chosen.process, -1)),
  f: () => chooseFinding(chosen.finding),
  0: showWhole,
});
listenToGestures();
listenToRanks(() => chosen.processes, chooseProcess);

function repaint() {
  redraw();
  drawRanks(chosen.processes, chosen.process, chosen.finding);
}
new ResizeObserver(repaint).observe(byId("stage"));
matchMedia("(prefers-color-scheme: dark)").onchange = repaint;
// A browser may have kept the choice from before a reload.
plot.isByClock = byId("spacing").value === "clock";
showVerdict();
applyFilter();
