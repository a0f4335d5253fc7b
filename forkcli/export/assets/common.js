"use strict";
// The session's data, and what every part of the page draws with.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const agents = new Map(data.agents.map((agent) => [agent.id, agent]));
const root = data.agents[0];
const MARKS = { done: "✓", failed: "✗", killed: "✗", interrupted: "■", limit: "■" };

// Strings among the children become text nodes, so they are never read as markup.
function make(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

function mark(agent) {
  const sign = make(`span.mark.${agent.status}`, MARKS[agent.status] ?? "●");
  return Object.assign(sign, { role: "img", ariaLabel: agent.status, title: agent.status });
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const tokens = (number) => compact.format(number);
const count = (number, noun, plural = `${noun}s`) => `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
const share = (bill) => (bill.input ? `${Math.floor((100 * bill.read) / bill.input)}%` : "–");
const oneLine = (text) => text.trim().slice(0, 300).replace(/\s+/g, " ");

function dollars(cost) {
  return cost === null ? "unknown" : `$${cost.toFixed(cost > 0 && cost < 0.1 ? 4 : 2)}`;
}

function duration(seconds) {
  if (seconds < 59.5) return `${Number(seconds.toFixed(seconds < 1 ? 2 : seconds < 10 ? 1 : 0))}s`;
  const whole = Math.round(seconds);
  const [large, small, units] = whole < 3600 ? [whole / 60, whole % 60, "ms"] : [whole / 3600, (whole / 60) % 60, "hm"];
  return `${Math.floor(large)}${units[0]}${small >= 1 ? ` ${Math.floor(small)}${units[1]}` : ""}`;
}

function lifetime(agent) {
  return agent.spans.reduce((sum, [kind, start, end]) => sum + (kind === "alive" ? end - start : 0), 0);
}

function date(seconds, options) {
  return new Date(seconds * 1000).toLocaleString(undefined, options);
}
