// The selected worker, and the commands for it and its layer.

import { h } from "./dom.js";
import { commandButton } from "./commands.js";
import { workerKey } from "./state.js";
import { badge, condition, counted, load, number, percent, quiet, sentence } from "./words.js";

export function workerView({ workers, selected }) {
  const worker = selected && workers?.find((one) => workerKey(one) === selected);
  if (!worker) return null;
  const { pool, layer, id } = worker;
  const isDrained = (one) => one.state === "drained";
  const toggle = (drained, suffix, subject) => {
    const verb = drained ? "undrain" : "drain";
    return commandButton(verb, sentence(verb) + suffix, subject);
  };
  const neighbours = workers.filter((one) => one.pool === pool && one.layer === layer);
  const facts = [
    `Pool ${pool}, layer ${layer}${worker.address === id ? "" : `, at ${worker.address}`}`,
    load(worker),
    worker.share < 1 && `gets ${percent(worker.share, 1)} of its traffic`,
    `${number(worker.failures)} of ${counted(worker.attempts, "attempt")} failed`,
  ];
  return h(
    "div",
    { class: "inset" },
    h(
      "header",
      {},
      h("h3", {}, h("span", { class: "name" }, id), badge(condition(worker))),
      toggle(isDrained(worker), "", { pool, layer, id }),
      toggle(neighbours.every(isDrained), " layer", { pool, layer, id: "*" }),
    ),
    worker.problem && h("p", { class: "bad" }, sentence(worker.problem)),
    quiet(facts.filter(Boolean).join(" · ")),
  );
}
