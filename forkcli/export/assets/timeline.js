// A bar for each agent on one clock, which stops while no agent is alive.

const allSpans = data.agents.flatMap((agent) => agent.spans);
const worked = allSpans.reduce((latest, [, , end]) => Math.max(latest, end), 0);
const percent = (seconds) => `${(100 * seconds) / (worked || 1)}%`;
const rows = new Map();
const COLUMNS = 120; // of the chart of agents at work

function ticks() {
  const sizes = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200];
  const step = sizes.find((size) => worked / size <= 6) ?? Math.ceil(worked / 6 / 3600) * 3600;
  byId("timeline").style.setProperty("--step", percent(step));
  return Array.from({ length: Math.floor((worked * 0.92) / step) + 1 }, (_, place) => {
    const tick = make("span.tick", duration(place * step));
    tick.style.left = percent(place * step);
    return tick;
  });
}

function bar([kind, start, end]) {
  const piece = make(`i.${kind}`);
  Object.assign(piece.style, { left: percent(start), width: percent(end - start) });
  return piece;
}

// How many agents were with the model or in a tool, at evenly spaced moments.
function atWork() {
  const busy = Array.from({ length: COLUMNS }, () => new Set());
  for (const agent of data.agents) {
    for (const [kind, start, end] of agent.spans) {
      const [first, after] = [start, end].map((time) => Math.ceil((time / (worked || 1)) * COLUMNS - 0.5));
      for (let column = first; kind !== "alive" && column < after; column++) busy[column]?.add(agent);
    }
  }
  const most = Math.max(1, ...busy.map((each) => each.size));
  const columns = busy.map(({ size }) => {
    const column = Object.assign(make("i"), { title: `${size} at work` });
    column.style.height = `${(100 * size) / most}%`;
    return column;
  });
  return make("div.row.load", make("span.name", `At work: up to ${most}`), make("span.track", columns), bill(data.total));
}

function bill(of) {
  const cells = of.input ? [tokens(of.read), share(of), of.cost === null ? "–" : dollars(of.cost)] : ["–", "–", "–"];
  return cells.map((text) => make("span.figure", text));
}

function row(agent) {
  const name = make("span.name", mark(agent), make("b", agent.id), make("span.gist", oneLine(agent.task)));
  let depth = 0;
  for (let above = agent; above !== root; above = agents.get(above.parent)) depth++;
  name.style.paddingLeft = `${Math.min(depth, 8) * 0.8}rem`;
  const link = make(`a.row.${agent.status}`, name, make("span.track", agent.spans.map(bar)), bill(agent));
  const used = `${tokens(agent.input)} tokens in, ${tokens(agent.read)} of them from the cache; ${tokens(agent.output)} out`;
  link.title = [oneLine(agent.task), `${agent.status} after ${duration(lifetime(agent))}`, used].join("\n").trim();
  link.href = `#agent-${agent.id}`;
  link.tabIndex = agent === root ? 0 : -1;
  link.onclick = () => visit(agent);
  rows.set(agent, link);
  return link;
}

function visit(agent) {
  const element = reveal(agent);
  element.scrollIntoView();
  // A link's own jump comes after this, and would take the focus away.
  setTimeout(() => element.querySelector("summary")?.focus({ preventScroll: true }));
}

// The rows are one stop for Tab, however many there are.
function moveInTimeline(event) {
  const all = [...rows.values()];
  const here = all.indexOf(event.target);
  const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: all.length, Home: -all.length };
  if (here < 0 || !(event.key in steps)) return;
  event.preventDefault();
  const next = all[Math.max(0, Math.min(all.length - 1, here + steps[event.key]))];
  event.target.tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
}

function drawTimeline() {
  const titles = ["Cache reads", "Cached", "Cost"].map((title) => make("span.figure", title));
  const head = make("div.row", make("span.name", "Agent"), make("span.track", ticks()), titles);
  const timeline = byId("timeline");
  timeline.append(make("div.head", head, agents.size > 2 && atWork()), make("div", data.agents.map(row)));
  timeline.classList.toggle("dense", agents.size > 24);
  timeline.onkeydown = moveInTimeline;
}
