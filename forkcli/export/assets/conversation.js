// The messages. What is folded is drawn when it is first opened.

const drawn = new Map(); // from an agent or a part to its element
const fillers = new WeakMap();
const SUBJECTS = ["command", "cmd", "file_path", "path", "pattern", "description", "url", "query"];
const KINDS = { prompt: "User", reply: "Assistant", rework: "Sent back", results: "Notice", handover: "Notice" };
const CHILDREN_AT_FIRST = 12;

function fold(spec, summary, body) {
  const details = make(`details.${spec}`, make("summary", summary));
  fillers.set(details, () => details.append(make("div.inside", body())));
  details.addEventListener("toggle", () => details.open && unfold(details));
  return details;
}

function unfold(details) {
  const fill = fillers.get(details);
  fillers.delete(details);
  fill?.();
  details.open = true;
}

// Opens the agent and all above it, and returns its element.
function reveal(agent) {
  if (agent === root) return byId("conversation");
  reveal(agents.get(agent.parent));
  const details = drawn.get(agent);
  if (details.hidden) details.parentElement.querySelector(":scope > .more").click();
  unfold(details);
  return details;
}

function conversation(agent) {
  const entries = agent.entries.map(entry);
  if (!entries.length) entries.push(make("p.quiet", "No messages."));
  if (agent.partial) entries.push(make("div.text.quiet", agent.partial));
  if (agent.files.length) entries.push(make("p.ending", make("b", "Changed "), agent.files.join(", ")));
  if (agent.check) {
    entries.push(fold("aside", make("b", `Check: ${agent.check.status}`), () => make("pre", agent.check.output)));
  }
  if (agent.status !== "done") entries.push(make("p.ending", mark(agent), make("b", agent.status), " ", agent.reason));
  return entries;
}

function entry({ n, kind, time, parts, children }) {
  const label = KINDS[kind] ?? kind[0].toUpperCase() + kind.slice(1);
  const number = Object.assign(make("span.n", n ? String(n) : ""), { title: `${label}, ${date(time)}` });
  const body = parts.map((each) => drawn.set(each, part(each, kind, label)).get(each));
  const who = (kind === "prompt" || kind === "task") && make("div.who", label);
  const said = make("div.body", body.length && make("div.said", who, body), children && brood(children));
  return Object.assign(make(`article.${kind}`, number, said), { ariaLabel: `Message ${n}, ${label}` });
}

function part(item, kind, label) {
  if (item.type === "call") return call(item);
  if (item.type === "image") return image(item);
  if (item.type === "prose") return Object.assign(make("div.prose"), { innerHTML: item.html });
  if (item.type === "text" && ["prompt", "task", "reply"].includes(kind)) return make("div.text", item.text.trim());
  const summary = [make("b", item.type === "thought" ? "Thinking" : label), make("span.gist", oneLine(item.text))];
  return fold("aside", summary, () => make("div.text", item.text.trim()));
}

function image({ url }) {
  return Object.assign(make("img"), { src: url, alt: "An image from the session" });
}

function call(item) {
  const named = new Map(item.arguments);
  const subject = named.get(SUBJECTS.find((name) => named.has(name))) ?? [...named.values()].join("  ");
  const many = item.children?.length > 1;
  const outcome = item.error ? "error" : item.result ? "" : "no result";
  const summary = [
    make("b", item.name),
    make("span.gist", many ? count(item.children.length, "child", "children") : oneLine(subject)),
    item.diff && !item.error && changes(item.diff),
    outcome && make("span.outcome", outcome),
  ];
  const details = fold(item.error ? "call.error" : "call", summary, () => callInFull(item));
  if (item.diff && item.diff.length < 1500 && !item.error) unfold(details);
  return item.children ? make("div", details, brood(item.children)) : details;
}

function callInFull(item) {
  const value = (text) => (text.startsWith("*** Begin Patch") ? diff(text) : make("pre", text));
  const listed = item.arguments.flatMap(([name, text]) => [make("dt", name), make("dd", value(text))]);
  const shown = (item.result ?? []).map((each) => (each.type === "image" ? image(each) : make("pre", each.text)));
  const result = shown.length ? [make("dt", item.n ? `result · ${item.n}` : "result"), make("dd", shown)] : [];
  const fields = make("dl", listed, result);
  if (!item.diff || item.error) return fields;
  return [diff(item.diff), fold("aside", make("b", "Arguments and result"), () => fields)];
}

function diffKind(line) {
  if (/^(--- |\+\+\+ |@@|\*\*\* |diff )/.test(line)) return "hunk";
  return { "+": "added", "-": "removed" }[line[0]] ?? "same";
}

function diff(text) {
  const lines = text.replace(/^--- .*\n\+\+\+ .*\n(?![^]*\n\+\+\+ )/, "").trimEnd().split("\n");
  return make("pre.diff", lines.map((line) => make(`span.${diffKind(line)}`, `${line}\n`)));
}

function changes(text) {
  const kinds = text.split("\n").map(diffKind);
  const lines = (kind) => kinds.filter((each) => each === kind).length;
  return make("span.changes", make("ins", `+${lines("added")}`), " ", make("del", `−${lines("removed")}`));
}

function brood(names) {
  const children = names.map((name) => child(agents.get(name)));
  const rest = children.length > CHILDREN_AT_FIRST + 4 ? children.slice(CHILDREN_AT_FIRST) : [];
  const more = rest.length && make("button.more", `Show ${count(rest.length, "more child", "more children")}`);
  for (const each of rest) each.hidden = true;
  if (more) {
    more.onclick = () => {
      for (const each of rest) each.hidden = false;
      if (document.activeElement === more) rest[0].firstChild.focus();
      more.remove();
    };
  }
  return make("div.brood", children, more);
}

function child(agent) {
  const facts = [duration(lifetime(agent)), agent.input && `${share(agent)} cached`, agent.cost && dollars(agent.cost)];
  const summary = [
    mark(agent),
    make("b", agent.id),
    make("span.gist", oneLine(agent.task)),
    make("span.facts", facts.filter(Boolean).join(" · ")),
  ];
  const details = fold("child", summary, () => conversation(agent));
  details.id = `agent-${agent.id}`;
  drawn.set(agent, details);
  return details;
}

function unfoldAll(open) {
  if (!open) return document.querySelectorAll("details[open]").forEach((details) => (details.open = false));
  for (let closed; (closed = document.querySelectorAll("details:not([open])")).length; ) closed.forEach(unfold);
  document.querySelectorAll(".more").forEach((more) => more.click());
}
