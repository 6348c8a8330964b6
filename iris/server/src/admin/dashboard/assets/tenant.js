// The tenant that was searched for: where it stands, why, and the commands for it.

import { h, row, table } from "./dom.js";
import { evidenceView } from "./evidence.js";
import { commandButton } from "./commands.js";
import { quarantineEntry } from "./quarantine.js";
import { badge, counted, inService, number, quiet, sentence, tenantLink, time } from "./words.js";

const HOSTS_SHOWN = 5;

function describeState({ state, spared, manual, quarantine_pool, state_until, refused_until }) {
  const then = (text, moment = state_until) => moment && [` ${text} `, time(moment), "."];
  if (state === "suspect") {
    const why = spared ? `It would be quarantined, but ${spared}.` : "Workers came to harm where it was.";
    return [why, then("Without more harm, it is cleared at")];
  }
  if (state === "probation") {
    return ["It has its workers back, and more harm returns it to quarantine.", then("Otherwise it is normal at")];
  }
  return (
    state === "quarantined" && [
      manual ? "An operator ordered it" : "Its requests crash or hang workers",
      `, so it is kept to ${quarantine_pool ? `pool ${quarantine_pool}` : "one worker"}.`,
      then("It did harm there too, and is refused until", refused_until),
      then(manual ? "That ends at" : "Without more harm, probation starts at"),
    ]
  );
}

function facts(detail) {
  const { workers, hosts } = detail;
  const more = hosts.length > HOSTS_SHOWN ? ` and ${number(hosts.length - HOSTS_SHOWN)} more` : "";
  const rows = [
    ["Footprint", `${workers.filter(inService).length} of ${workers.length} in service`],
    ["Pool", detail.pool],
    ["In flight", number(detail.in_flight)],
    ["Queued", number(detail.queued)],
    ["Failed", `${number(detail.errors)} of ${counted(detail.requests, "request")}`],
    ["Latency", detail.latency_ms === null ? "none yet" : `${number(detail.latency_ms, 1)} ms`],
    ["Source", detail.source ?? "not listed"],
    hosts.length > 0 && ["Hosts", hosts.slice(0, HOSTS_SHOWN).join(", ") + more],
  ];
  const entry = ([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h("dl", { class: "facts" }, rows.filter(Boolean).map(entry));
}

function slotsView(holders) {
  const name = (text) => h("span", { class: "name" }, text);
  const rows = holders.map(({ tenant, pattern, client, slots, age_ms }) =>
    row(null, tenantLink(tenant), name(pattern), client ? name(client) : "several", `${number(age_ms)} ms`, slots),
  );
  return rows.length > 0 && table(["Holds its workers' slots", "Pattern", "Client", "Oldest", "Slots"], rows);
}

export function tenantView({ searched, tenant }) {
  const { detail, error } = tenant ?? {};
  const name = detail?.name ?? searched;
  const command = (verb) => commandButton(verb, sentence(verb), { tenant: name });
  const header = h(
    "header",
    {},
    h("h2", { "aria-live": "polite" }, h("span", { class: "name" }, name), detail && badge(detail.state)),
    detail && detail.state !== "quarantined" && command("quarantine"),
    detail && detail.state !== "normal" && command("release"),
    h("a", { class: "button", href: "#" }, "Close"),
  );
  if (!detail) return [header, error ? h("p", { role: "alert" }, error) : quiet("Loading…")];
  const why = describeState(detail);
  const parts = detail.quarantines.map((part) => quarantineEntry(part, true));
  return [
    header,
    why && h("p", {}, why),
    facts(detail),
    parts.length > 0 && h("ul", { class: "entries" }, parts),
    (!parts.length || detail.evidence.present_at.length > 0) && evidenceView(detail.evidence),
    h("div", { id: "slots" }, slotsView(detail.slots)),
  ];
}
