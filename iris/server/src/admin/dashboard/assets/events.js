// The latest events, newest first.

import { h } from "./dom.js";
import { quiet, tenantLink, time } from "./words.js";

const SHOWN = 50;

const TONES = [
  [/_(down|crashed|hung|failing|quarantined|barred|rejected|damaged|incomplete|failed|lost)$/, "bad"],
  [/_(suspected|spared|rolled_back|held|clash|taken_over)$/, "warn"],
  [/_(up|recovered|cleared|released|reloaded|rebuilt)$/, "good"],
];

function entry({ id, time: moment, kind, tenant, text }) {
  const tone = TONES.find(([kinds]) => kinds.test(kind))?.[1] ?? "idle";
  const subject = `tenant ${tenant} `;
  const isAboutTenant = tenant && text.startsWith(subject);
  return h(
    "li",
    { "data-key": id },
    time(moment),
    h("span", { class: "badge", "data-tone": tone }, kind.replaceAll("_", " ")),
    h("span", {}, isAboutTenant ? [tenantLink(tenant), " ", text.slice(subject.length)] : text),
  );
}

export function eventsView({ events, eventFilter }) {
  const latest = events.filter(({ kind }) => kind.startsWith(eventFilter)).slice(-SHOWN).reverse();
  return latest.length ? h("ol", { class: "log" }, latest.map(entry)) : quiet("Nothing has happened yet.");
}
