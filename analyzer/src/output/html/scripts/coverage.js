// What ran, and all that the trace or the picture does not show.

function showVerdict() {
  const { verdict, incomplete, jobFailure } = contents;
  document.title = `pinwatch: ${verdict}`;
  byId("verdict").textContent = verdict;
  const warnings = [jobFailure, incomplete.length > 0 && "See why the trace is incomplete"].filter(Boolean);
  Object.assign(byId("warning"), { hidden: !warnings.length, textContent: warnings.join(". ") });
}

function showCoverage(process) {
  const list = (heading, lines) => lines.length > 0 && [element("h3", heading), element("ul", lines.map((text) => element("li", text)))];
  const own = (process?.leftOut ?? []).map((reason) => `In ${processName(process)}: ${reason}`);
  const others = contents.processes.filter((other) => other !== process && other.leftOut.length).length;
  const elsewhere = others ? [`More in ${counted(others, "other process")}, each of which says what when it is shown`] : [];
  fill(byId("coverage"), [
    element("h2", "Coverage"),
    list("The trace is incomplete", contents.incomplete),
    ...contents.jobs.map(([heading, lines]) => list(heading, lines) || element("h3", heading)),
    list("Notes", contents.notes),
    list("Not drawn", [...own, ...elsewhere, `In any picture: ${contents.neverDrawn}`]),
  ]);
  const cut = process?.packed ? process.leftOut : [];
  Object.assign(byId("cut"), { hidden: !cut.length, textContent: `Not drawn: ${cut.join("; ")}` });
}
