// What speaks against a tenant, pattern or client.

import { h, row, table } from "./dom.js";
import { counted, number, quiet, time } from "./words.js";

const EXHIBITS_SHOWN = 8;

export function summarize({ present_at, absences }) {
  return `Present when ${counted(present_at.length, "worker")} came to harm, absent from ${number(absences)}.`;
}

export function score({ score: value, needed }) {
  return h(
    "p",
    { class: "score" },
    h("progress", { value, max: needed, "aria-hidden": "true" }),
    `Score ${value.toFixed(1)}; a verdict needs ${needed.toFixed(1)}`,
  );
}

export function evidenceView(evidence) {
  const exhibits = evidence.present_at;
  if (!exhibits.length) return quiet("This router has no evidence against it.");
  const rows = exhibits.slice(-EXHIBITS_SHOWN).reverse().map((exhibit) =>
    row(
      null,
      time(exhibit.time),
      [h("span", { class: "name" }, exhibit.worker.id), " ", h("span", { class: "quiet" }, exhibit.worker.layer)],
      (exhibit.harm === "hang" ? "hung" : "crashed") + (exhibit.trial ? " in a trial" : ""),
      h("span", { class: "name", title: exhibit.request_id }, [exhibit.pattern, exhibit.client].filter(Boolean).join(" from ")),
      `${exhibit.requests} of ${exhibit.all_requests}`,
    ),
  );
  const earlier = exhibits.length - rows.length;
  return [
    h("div", { class: "spread" }, h("p", {}, summarize(evidence)), score(evidence)),
    table(["Time", "Worker", "Harm", "Latest request", "Its requests there"], rows),
    earlier > 0 && quiet(`And ${number(earlier)} earlier, which `, h("code", {}, "iris explain"), " lists."),
  ];
}
