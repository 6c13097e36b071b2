// The list of findings, and all that is known of the chosen one.

function levelOf(finding, level = finding.level) {
  const text = `${finding.standing ? `${finding.standing}, ` : ""}${level}[${finding.rule}]`;
  return element(`span.level.${finding.standing ? "waived" : level}`, text);
}

function listFindings(findings, choose) {
  const buttons = findings.map((finding) => {
    const job = contents.jobs.length > 1 ? ` of job ${finding.job}` : "";
    const where = [finding.events.at(-1)?.api, finding.places.at(-1)].filter(Boolean).join(" in ") || finding.message;
    const fails = finding.fails_gate ? "; fails the gate" : "";
    finding.button = element("button", levelOf(finding), element("p", where), element("p.aside", finding.seen + job + fails));
    finding.button.onclick = () => choose(finding);
    return finding.button;
  });
  const none = contents.findings.length ? "No findings in these ranks." : contents.verdict;
  fill(byId("findings"), buttons.length ? buttons : [element("p", none)]);
}

function frameText({ function: name, file, line, module, offset }) {
  const place = file && line ? `${file}:${line}` : [module ?? file, offset].filter(Boolean).join("+");
  return [name, place].filter(Boolean).join(" at ") || "an unknown place";
}

/** Its source line, and its stack folded under its place. */
function whereabouts(step, place) {
  const frames = step.stack.map((frame) => element("li.place", frameText(frame)));
  return [
    step.source && element("pre", `${step.site.line} | ${step.source.trim()}`),
    frames.length > 0 && element("details", element("summary.place", place || frameText(step.site ?? step.stack[0])), element("ol", frames)),
    !frames.length && place && element("p.place", place),
    step.between?.map((bound) => element("div", element("p", bound.label), whereabouts(bound))),
  ];
}

/** A rank's own story has its addresses. Stacks are kept of one rank, and fit where the line is the same. */
function stepItems(finding, story) {
  const steps = story?.steps ?? finding.events.map((step, at) => ({ ...step, place: finding.places[at] }));
  return steps.map(({ role, place, label, time, address }, index) => {
    const fits = (at) => finding.events[at]?.role === role && finding.places[at] === place;
    const known = finding.events[[index, ...finding.events.keys()].find(fits)];
    const elsewhere = time === null && address !== "0x0" && element("p.aside", "Not in this rank's picture");
    const body = element("div", element("p", label), elsewhere, known ? whereabouts(known, place) : element("p.place", place));
    return element(index === steps.length - 1 ? "li.step.last" : "li.step", element("span.number", `${index + 1}`), body);
  });
}

function showFinding(finding, story) {
  for (const other of contents.findings) other.button?.setAttribute("aria-current", other === finding);
  if (!finding) return fill(byId("finding"), []);
  const proof = story ?? finding;
  const remarks = [
    ["Suppressed because", finding.reason],
    ["Baseline", finding.baseline],
    ["Called from", ...finding.called_from.map(frameText)],
    ["Same cause as", ...finding.related.map((other) => `the ${other.rule} finding about the same ${other.api}`)],
    ["Evidence", proof.evidence],
    ["Not seen", proof.missing_link],
    ["Cause", finding.cause],
    ["Fault", finding.fault],
    ["Cure", ...finding.fixes],
    ["Also at", ...finding.other_uses.map(frameText)],
    ["Fingerprint", finding.fingerprint],
    ["More", `pinwatch explain ${finding.rule}`],
  ];
  const entry = ([name, ...texts]) => texts[0] && [element("dt", name), texts.map((text) => element("dd", text))];
  fill(byId("finding"), [element("ol", stepItems(finding, story)), element("dl", remarks.flatMap(entry))]);
}

function pointOutStep(index) {
  const items = [...document.querySelectorAll("#finding .step")];
  items.forEach((item, at) => item.classList.toggle("chosen", at === index));
  items[index].querySelector("details")?.setAttribute("open", "");
  items[index].scrollIntoView({ block: "nearest" });
}
