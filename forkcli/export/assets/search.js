// Search reads the data and not the page, so it finds what is still folded.

const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"' };
const found = { pattern: null, hits: [], place: -1, query: "" };
let searchable;

function wordsOf(item) {
  if (item.type === "prose") return item.html.replace(/<[^>]*>/g, "").replace(/&\w+;/g, (name) => ENTITIES[name] ?? name);
  if (item.type !== "call") return item.text ?? "";
  return [item.name, ...item.arguments.flat(), item.diff ?? "", ...(item.result ?? []).map(wordsOf)].join("\n");
}

// In the order of the page: a child's parts come where it was started.
function* partsOf(agent) {
  const below = function* (names = []) {
    for (const name of names) yield* partsOf(agents.get(name));
  };
  for (const { parts, children } of agent.entries) {
    for (const item of parts) {
      yield { agent, item, words: wordsOf(item) };
      yield* below(item.children);
    }
    yield* below(children);
  }
}

function search() {
  const query = byId("query").value.trim();
  if (query === found.query) return;
  searchable ??= [...partsOf(root)];
  const pattern = query && new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
  const hits = pattern ? searchable.filter(({ words }) => words.search(pattern) >= 0) : [];
  Object.assign(found, { query, pattern, hits, place: -1 });
  const matching = new Set(hits.map(({ agent }) => agent));
  for (const [agent, link] of rows) link.classList.toggle("dim", Boolean(query) && !matching.has(agent));
  byId("next").hidden = byId("previous").hidden = !hits.length;
  const where = agents.size > 1 ? ` in ${count(matching.size, "agent")}` : "";
  byId("hits").value = hits.length ? count(hits.length, "match", "matches") + where : query && "No match";
  highlight(null);
}

function step(by) {
  search();
  const { hits, place } = found;
  if (!hits.length) return;
  found.place = place < 0 && by < 0 ? hits.length - 1 : (place + by + hits.length) % hits.length;
  const { agent, item } = hits[found.place];
  reveal(agent);
  const element = item.children ? drawn.get(item).firstChild : drawn.get(item);
  if (element.matches("details")) unfold(element);
  if (!ranges(element).length) element.querySelectorAll("details").forEach(unfold);
  byId("hits").value = `${found.place + 1} of ${hits.length}${agents.size > 1 ? ` · agent ${agent.id}` : ""}`;
  highlight(element);
  const [first] = ranges(element.querySelector(".inside") ?? element);
  const box = first?.startContainer.parentElement.closest("pre");
  if (box) box.scrollTop += first.getBoundingClientRect().top - box.getBoundingClientRect().top - 40;
  scrollBy(0, (first ?? element).getBoundingClientRect().top - innerHeight / 2);
}

function ranges(element, most = 2000) {
  const matched = [];
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (found.pattern && matched.length < most && walker.nextNode()) {
    for (const match of walker.currentNode.data.matchAll(found.pattern)) {
      const range = new Range();
      range.setStart(walker.currentNode, match.index);
      range.setEnd(walker.currentNode, match.index + match[0].length);
      if (matched.push(range) === most) break;
    }
  }
  return matched;
}

function highlight(current) {
  document.querySelector(".current")?.classList.remove("current");
  current?.classList.add("current");
  CSS.highlights?.set("match", new Highlight(...ranges(byId("conversation")), ...(current ? ranges(current) : [])));
}
