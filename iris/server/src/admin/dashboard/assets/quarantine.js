// A verdict on a pattern or a client.

import { commandButton } from "./commands.js";
import { h } from "./dom.js";
import { evidenceView, score, summarize } from "./evidence.js";
import { badge, quiet, sentence, tenantLink, time } from "./words.js";

function fate({ state, spared, quarantine_pool, until }) {
  const then = (text) => until && [` ${text} `, time(until), "."];
  if (state === "spared") return `It would be quarantined, but ${spared}.`;
  if (state === "probation") return ["Its requests are let through again as a test.", then("Without harm, it is normal at")];
  return [
    quarantine_pool ? `Its requests go to pool ${quarantine_pool}.` : "Its requests get 429.",
    then("Without more harm, probation starts at"),
  ];
}

/** `isDetailed` gives the whole evidence in place of its summary. */
export function quarantineEntry(quarantine, isDetailed) {
  const { id, kind, tenant, pattern, client, state, rule, evidence } = quarantine;
  const name = pattern ?? client;
  const hasEvidence = evidence.present_at.length > 0;
  return h(
    "li",
    { "data-key": id },
    h(
      "div",
      { class: "spread" },
      h("span", { class: "name", title: name }, name),
      badge(state),
      commandButton("release", `Release ${kind}`, { quarantine: id, name }),
    ),
    quiet(sentence(kind), tenant ? [" of ", tenantLink(tenant)] : ", for all tenants", ". ", fate(quarantine)),
    hasEvidence && (isDetailed ? evidenceView(evidence) : [quiet(summarize(evidence)), score(evidence)]),
    rule && [quiet("This rule would block it for good:"), h("pre", { class: "inset" }, rule)],
  );
}
