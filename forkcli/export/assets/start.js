// Draws the page and binds its controls.

function drawTotals() {
  const { total, saved } = data;
  const totals = [
    ["Agents", agents.size.toLocaleString("en")],
    worked && ["Working time", duration(worked)],
    total.input && ["Tokens in", tokens(total.input)],
    total.input && ["From the cache", share(total)],
    total.input && ["Tokens out", tokens(total.output)],
    total.input && ["Cost", dollars(total.cost)],
    saved > 0 && ["The cache saved", dollars(saved)],
  ];
  byId("totals").append(...totals.filter(Boolean).map(([name, value]) => make("div", make("dt", name), make("dd", value))));
  byId("facts").append(` · ${date(data.began, { dateStyle: "medium", timeStyle: "short" })}`);
}

function setTheme(dark) {
  document.documentElement.style.colorScheme = dark ? "dark" : "light";
  byId("theme").textContent = dark ? "Light" : "Dark";
  byId("theme").onclick = () => setTheme(!dark);
}

function followAddress() {
  const agent = agents.get(location.hash.replace("#agent-", ""));
  if (agent) visit(agent);
}

drawTotals();
drawTimeline();
byId("conversation").append(make("div", conversation(root)));
followAddress();
addEventListener("hashchange", followAddress);

const system = matchMedia("(prefers-color-scheme: dark)");
(system.onchange = () => setTheme(system.matches))();

byId("unfold").onclick = ({ target }) => {
  const open = target.ariaPressed !== "true";
  Object.assign(target, { ariaPressed: String(open), textContent: open ? "Close all" : "Open all" });
  unfoldAll(open);
};

let typing;
byId("query").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(search, 120);
};
byId("query").onkeydown = (event) => {
  if (event.key === "Enter") step(event.shiftKey ? -1 : 1);
};
byId("next").onclick = () => step(1);
byId("previous").onclick = () => step(-1);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("query")) return;
  event.preventDefault();
  byId("query").focus();
  byId("query").select();
});
