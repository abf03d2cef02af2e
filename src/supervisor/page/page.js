// Renders the status page from the API. Text from the API only ever becomes text nodes, never HTML.

import { confirmOrder, ordersFor } from "./orders.js";

const STATES = ["starting", "unregistered", "failing", "soaking", "ready", "approved"];
const POLL_MS = 1000;
const POLLS_PER_HISTORY = 10;
// The share of a timeline's bar that is reserved for the instance's last state, so that it is always visible.
const TAIL = 0.04;

const byId = (id) => document.getElementById(id);
// The API token. It is kept in memory only, so the page asks for it again after a reload.
let token = "";
// The ID of each target's latest rollout.
let latestIds = new Set();

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child !== null && child !== false));
  return node;
}

function span(milliseconds) {
  const seconds = Math.max(0, milliseconds) / 1000;
  if (seconds < 10) return `${seconds.toFixed(1)}s`;
  if (seconds < 120) return `${Math.floor(seconds)}s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}m`;
  return `${Math.floor(seconds / 3600)}h`;
}

const short = (id) => (id.includes("/") ? id.split("/")[0] : id.slice(0, 8));
const clock = (time) => new Date(time).toLocaleString();
const badge = (name) => element("span", `badge ${name}`, name.replaceAll("_", " "));

function table(head, rows) {
  const line = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const body = rows.map((cells) => line("td", cells));
  return element("table", "", element("thead", "", line("th", head)), element("tbody", "", ...body));
}

// Every bar of a rollout has the same scale, so that one slow registration stands out.
function timeline(instance, start, end) {
  const bar = element("div", "bar");
  const scale = (100 * (1 - TAIL)) / Math.max(1, end - start);
  const words = instance.timeline.map((phase, index) => {
    const next = instance.timeline[index + 1];
    const since = Date.parse(phase.since);
    const length = (next ? Date.parse(next.since) : end) - since;
    const width = length * scale + (next ? 0 : 100 * TAIL);
    const isFinal = !next && ["approved", "failed", "waived", "gone"].includes(phase.state);
    const label = isFinal ? phase.state : `${phase.state} ${span(length)}`;
    const part = element("span", `part ${phase.state}`, width > 14 && label);
    part.style.left = `${(since - start) * scale}%`;
    part.style.width = `${width}%`;
    part.title = label;
    bar.append(part);
    return label;
  });
  bar.setAttribute("role", "img");
  bar.setAttribute("aria-label", words.join(", "));
  return bar;
}

function detail(instance, hasEnded) {
  const soaked = `passing for ${span(instance.soaked_seconds * 1000)}`;
  const progress = instance.state === "soaking" ? `${soaked} of ${span(instance.soak_seconds * 1000)}` : soaked;
  const past = instance.error ? `last error: ${instance.error}` : "";
  const text = instance.reason ?? (hasEnded ? past : progress);
  const marks = [instance.canary && "canary", instance.extra && "extra", instance.by_hand && "by hand"];
  return [...marks, text].filter(Boolean).join("; ");
}

function instances(rollout, now) {
  const start = Date.parse(rollout.started_at);
  const end = rollout.ended_at ? Date.parse(rollout.ended_at) : now;
  const row = (instance) => [
    `${rollout.groups.length > 1 ? `${instance.group} ` : ""}${instance.number}`,
    element("code", "", short(instance.id)),
    instance.node,
    badge(instance.state),
    timeline(instance, start, end),
    detail(instance, Boolean(rollout.outcome)),
  ];
  const head = ["No.", "ID", "Node", "State", `Timeline (${span(end - start)})`, "Detail"];
  return table(head, rollout.instances.map(row));
}

// A bar each for the failure rate of the new and the old instances. Both have one scale, set by the larger rate.
function chart(metric) {
  const share = (requests) => requests.failed / Math.max(1, requests.total);
  const largest = Math.max(share(metric.new), share(metric.old), 0.01);
  const row = (side) => {
    const fill = element("span", `part ${side === "new" ? metric.state : ""}`);
    fill.style.width = `${(100 * share(metric[side])) / largest}%`;
    const percent = `${Number((100 * share(metric[side])).toPrecision(2))}%`;
    return [element("span", "", side), element("div", "bar", fill), element("span", "", percent)];
  };
  const bars = element("div", "chart", ...row("new"), ...row("old"));
  bars.setAttribute("aria-hidden", "true");
  return bars;
}

function metricCard(metric, namesGroup) {
  const name = element("b", "", `${namesGroup ? `${metric.group}: ` : ""}${metric.metric}`);
  const words = element("p", "", badge(metric.state), " ", name, ` ${metric.message}`);
  return element("div", "metric", words, metric.new && chart(metric));
}

function occasion(rollout) {
  if (!rollout.started_by) return null;
  const label = ([key, value]) => {
    const isLink = /^https?:\/\/\S+$/.test(value);
    const link = isLink && Object.assign(element("a", "", key), { href: value, rel: "noreferrer" });
    return [" · ", link || `${key}=${value}`];
  };
  const words = `Started by ${rollout.started_by}${rollout.started_for ? `: ${rollout.started_for}` : ""}`;
  return element("p", "quiet", words, ...Object.entries(rollout.labels).flatMap(label));
}

function deadline({ at, name, then }, now) {
  const whose = name === "platform" ? "platform's own" : name;
  return `The ${whose} deadline is in ${span(Date.parse(at) - now)}, at ${clock(at)}; then ${then}.`;
}

function wentBad({ version, since, evidence, obstacle, until, was_replaced }) {
  const end = until ? `, and ${was_replaced ? "was replaced" : "recovered"} at ${clock(until)}` : "";
  const why = obstacle ? `; it could not be rolled back: ${obstacle}` : "";
  return `Version ${version} went bad at ${clock(since)}${end}: ${evidence}${why}`;
}

function facts(rollout, now) {
  const groups = rollout.groups.map((group) => {
    const serving = group.serving_unknown ? "an unknown number" : group.serving;
    const surged = `${group.desired + group.extra} (${group.desired} wanted + ${group.extra} extra)`;
    const count = group.extra ? surged : group.desired;
    const figures = `batch ${group.batch} of ${group.batches} · serving ${serving} of ${count}`;
    const steps = group.step ? `step ${group.step} of ${group.steps.join(", ")} · ` : "";
    return element("p", "quiet", `${group.group}: ${steps}${figures}`);
  });
  const hints = new Set(rollout.instances.map((instance) => instance.hint).filter(Boolean));
  const override = (done) => {
    const ids = done.instances.map((id) => ` ${short(id)}`).join("");
    const why = done.reason ? `: ${done.reason}` : "";
    const verb = done.ignores_freeze ? "freeze ignored" : done.verb.replace("_", " ");
    return `${clock(done.at)}: ${verb}${ids} by ${done.by ?? "someone else"}${why}`;
  };
  const isLive = !rollout.outcome;
  // An instance that is merely still starting or soaking is shown as waiting, not as a hold.
  const isHeld = isLive && (rollout.hold || rollout.commands.length > 0);
  const label = isLive && element("b", "", isHeld ? "Held: " : "Waiting: ");
  return [
    rollout.reason && element("p", isHeld ? "held" : "", label, rollout.reason),
    rollout.gone_bad && element("p", "held", wentBad(rollout.gone_bad)),
    occasion(rollout),
    ...(isLive ? groups : []),
    rollout.deadline && element("p", "", deadline(rollout.deadline, now)),
    ...rollout.stale_entries.map((entry) => element("p", "held", entry)),
    instances(rollout, now),
    ...rollout.metrics.map((metric) => metricCard(metric, rollout.groups.length > 1)),
    ...[...hints].filter(() => isLive).map((hint) => element("p", "", element("b", "", "Hint: "), hint)),
    ...(rollout.ignored ?? []).map(({ kind, names }) => element("p", "quiet", `Gated with --ignore-${kind} ${names}`)),
    ...rollout.overrides.map((done) => element("p", "quiet", override(done))),
    rollout.gatekeeper && element("p", "quiet", `Gated by ${rollout.gatekeeper}`),
  ].filter(Boolean);
}

function command(text) {
  const code = element("code", "", text);
  const button = element("button", "", "Copy");
  button.type = "button";
  button.setAttribute("aria-label", `Copy ${text}`);
  button.addEventListener("click", async () => {
    // Without HTTPS there is no clipboard API, so the text is also selected, ready for Ctrl-C.
    getSelection().selectAllChildren(code);
    const copied = await navigator.clipboard?.writeText(text).then(
      () => true,
      () => false,
    );
    button.textContent = copied ? "Copied" : "Selected";
  });
  button.addEventListener("blur", () => button.replaceChildren("Copy"));
  return element("li", "", button, code);
}

function heading(rollout) {
  const [platform, , namespace] = rollout.key;
  const reverts = rollout.reverts === null ? "" : ` · reverts version ${rollout.reverts}`;
  const purpose = rollout.purpose?.kind === "drain" ? `drain of ${rollout.purpose.node}` : rollout.purpose?.kind;
  const stack = rollout.labels.stack && `stack ${rollout.labels.stack}`;
  const version = [`version ${rollout.version}`, purpose, stack].filter(Boolean).join(" · ");
  const back = rollout.rolls_back_to === null ? "" : ` · goes back to version ${rollout.rolls_back_to}`;
  const about = `${version} · ${platform}/${namespace} · ${clock(rollout.started_at)}${reverts}${back}`;
  const link = Object.assign(element("a", "quiet", "link"), { href: `#${rollout.id}` });
  link.setAttribute("aria-label", `Link to version ${rollout.version} of ${rollout.target}`);
  return [element("b", "", rollout.target), " ", element("span", "quiet", about), " ", link];
}

// Shows a rollout's buttons. They are replaced only when they change, since that loses the keyboard focus.
function showOrders(row, rollout) {
  const verbs = token ? ordersFor(rollout, latestIds.has(rollout.id)) : [];
  if (row.dataset.shown === verbs.join()) return;
  row.dataset.shown = verbs.join();
  const button = (verb) => {
    const node = Object.assign(element("button", "", verb), { type: "button" });
    node.addEventListener("click", () => confirmOrder(verb, rollout, call));
    return node;
  };
  row.replaceChildren(...verbs.map(button));
}

function liveCard(rollout, now, known) {
  const parts = () => [element("h3", "", ...heading(rollout)), element("div"), element("div", "orders"), element("ul")];
  const card = known ?? element("article", "", ...parts());
  const [, body, orders, commands] = card.children;
  showOrders(orders, rollout);
  body.replaceChildren(...facts(rollout, now));
  if (commands.dataset.shown !== rollout.commands.join()) {
    commands.dataset.shown = rollout.commands.join();
    commands.replaceChildren(...rollout.commands.map(command));
  }
  return card;
}

function pastCard(rollout, now, known) {
  const summary = () => element("summary", "", badge(rollout.outcome ?? "gone"), " ", ...heading(rollout));
  const card = known ?? element("details");
  // Only `gone_bad` can change after a rollout has ended, so the card is rebuilt only then.
  if (card.dataset.shown !== JSON.stringify(rollout.gone_bad)) {
    card.dataset.shown = JSON.stringify(rollout.gone_bad);
    card.replaceChildren(summary(), ...facts(rollout, now), element("div", "orders"));
  }
  showOrders(card.lastChild, rollout);
  return card;
}

function applyFilter() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  for (const card of document.querySelectorAll("[data-id]")) {
    card.hidden = !words.every((word) => card.dataset.words.includes(word));
    const isLinked = location.hash === `#${card.dataset.id}`;
    if (isLinked && !card.classList.contains("linked")) Object.assign(card, { open: true }).scrollIntoView();
    card.classList.toggle("linked", isLinked);
  }
}

function show(name, rollouts, time, build) {
  const list = byId(name);
  const known = new Map([...list.children].map((card) => [card.dataset.id, card]));
  for (const [id, card] of known) if (!rollouts.some((rollout) => rollout.id === id)) card.remove();
  rollouts.forEach((rollout, index) => {
    const card = build(rollout, Date.parse(time), known.get(rollout.id));
    const labels = Object.entries(rollout.labels).map((pair) => pair.join("="));
    const about = [rollout.target, rollout.outcome, rollout.hold, rollout.purpose?.kind, rollout.started_by];
    Object.assign(card.dataset, {
      id: rollout.id,
      words: [...about, ...rollout.key, ...labels].join(" ").toLowerCase(),
    });
    if (!known.has(rollout.id)) list.insertBefore(card, list.children[index] ?? null);
  });
  byId(`${name}-empty`).hidden = rollouts.length > 0;
  applyFilter();
}

function showAudit(audit, time) {
  byId("audit-section").hidden = !audit;
  if (!audit) return;
  const age = span(Date.parse(time) - Date.parse(audit.time));
  const counts = `findings: ${audit.findings.length} · within their grace period: ${audit.pending.length}`;
  const row = (item) => [
    badge(item.class),
    item.node,
    item.service ?? "",
    span(item.age_seconds * 1000),
    item.evidence,
    item.next_step,
  ];
  const removal = (done) =>
    `${done.action.replace("_", " ")}: ${done.id ?? "the node"} on ${done.node}, ${done.detail}`;
  const parts = [
    element("p", "quiet", `Entries: ${audit.entries} · ${counts} · as of ${age} ago`),
    audit.refusal && element("p", "held", audit.refusal),
    audit.findings.length > 0 &&
      table(["Class", "Node", "Service", "Age", "Evidence", "Next step"], audit.findings.map(row)),
    ...audit.removals.map((done) => element("p", "quiet", removal(done))),
  ];
  byId("audit").replaceChildren(...parts.filter(Boolean));
}

// The lint report reads every job, so it is requested only when someone opens its section.
async function showLint() {
  if (!byId("lint-details").open) return;
  const say = (text) => element("p", "quiet", text);
  const row = ({ risk, key, findings }) => [
    risk,
    key[2] === "default" ? key[3] : `${key[2]}/${key[3]}`,
    element("div", "", ...findings.map(({ name, harm }) => element("p", "", element("b", "", name), ` ${harm}`))),
  ];
  byId("lint").replaceChildren(say("Reading the jobs…"));
  try {
    const { jobs } = await call("v1/lint");
    const atRisk = jobs.filter((job) => job.risk);
    const count = say(`${atRisk.length} of ${jobs.length} are at risk. sluicegate lint JOB prints the lines to add.`);
    byId("lint").replaceChildren(count, atRisk.length > 0 ? table(["Risk", "Job", "Findings"], atRisk.map(row)) : "");
  } catch (error) {
    byId("lint").replaceChildren(say(error.message || "Sign in, and open this again."));
  }
}

function showFreezes(freezes) {
  const list = byId("freezes");
  byId("freezes-section").hidden = freezes.length === 0;
  if (list.dataset.shown === JSON.stringify(freezes)) return;
  list.dataset.shown = JSON.stringify(freezes);
  const card = (freeze) => {
    const until = freeze.until ? ` until ${clock(freeze.until)}` : "";
    const words = ` is frozen by ${freeze.by}${until}: ${freeze.reason}`;
    const line = element("p", "held", element("b", "", freeze.target), words);
    return element("article", "", line, element("ul", "", command(freeze.unfreeze)));
  };
  list.replaceChildren(...freezes.map(card));
}

function showGoneBad(rollouts) {
  const bad = rollouts.filter((rollout) => rollout.outcome && rollout.gone_bad && !rollout.gone_bad.until);
  const shown = JSON.stringify(bad.map((rollout) => rollout.gone_bad));
  const list = byId("bad");
  byId("bad-section").hidden = bad.length === 0;
  if (list.dataset.shown === shown) return;
  list.dataset.shown = shown;
  const card = (rollout) => {
    const line = element("p", "held", element("b", "", rollout.target), " ", wentBad(rollout.gone_bad));
    return element("article", "", line, element("ul", "", ...rollout.commands.map(command)));
  };
  list.replaceChildren(...bad.map(card));
}

// Calls the API: a POST if `sent` gives a body, and otherwise a GET.
async function call(path, sent) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const reply = await fetch(path, sent ? { headers, method: "POST", body: JSON.stringify(sent) } : { headers });
  if (reply.status === 401) byId("sign-in").hidden = false;
  const body = await reply.json();
  const words = sent && body.hint ? `${body.error}; ${body.hint}` : body.error;
  if (!reply.ok) throw new Error(reply.status === 401 && !token ? "" : words);
  return body;
}

async function poll(count, lastEnded) {
  let ended = lastEnded;
  try {
    const { time, rollouts } = await call("v1/rollouts");
    const live = rollouts.filter((rollout) => !rollout.outcome);
    latestIds = new Set(rollouts.map((rollout) => rollout.id));
    show("live", live, time, liveCard);
    showGoneBad(rollouts);
    showFreezes((await call("v1/freezes")).freezes);
    const latest = [Boolean(token), ...rollouts.map((rollout) => rollout.ended_at)].join();
    if (latest !== ended || count % POLLS_PER_HISTORY === 0) {
      show("past", (await call("v1/history")).rollouts, time, pastCard);
      showAudit((await call("v1/audit")).audit, time);
      ended = latest;
    }
    byId("trouble").hidden = true;
  } catch (error) {
    const text = `This page is out of date: ${error.message}`;
    if (byId("trouble").textContent !== text) byId("trouble").textContent = text;
    byId("trouble").hidden = !error.message;
  }
  setTimeout(poll, POLL_MS, count + 1, ended);
}

byId("legend").append(...STATES.map((state) => element("li", "", badge(state))));
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token = byId("token").value.trim();
  byId("token").value = "";
  byId("sign-in").hidden = true;
  byId("unlock").hidden = true;
});
byId("unlock").addEventListener("click", () => {
  byId("sign-in").hidden = false;
  byId("token").focus();
});
byId("filter").addEventListener("input", applyFilter);
byId("lint-details").addEventListener("toggle", showLint);
addEventListener("hashchange", applyFilter);
poll(0, null);
