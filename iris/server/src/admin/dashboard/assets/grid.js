// The layers as rows of workers, with the chosen tenant's footprint lit.

import { h } from "./dom.js";
import { workerKey } from "./state.js";
import { STYLES, condition, counted, inService, load, number, quiet } from "./words.js";

/** Beyond this, those that need attention are drawn first, and the rest only counted. */
const MAX_TILES = 2000;
/** Up to this many workers, each tile has room for a label. */
const MAX_LABELLED = 96;
/** Where no limit is known, a tile is full at the busiest worker's load, or at this. */
const LEAST_SCALE = 8;
const LOAD_STEPS = 10;

const taken = (worker) => worker.in_flight + worker.streams;

/** The end of an id is what differs within a layer: a port, the end of an address, a pod's suffix. */
function labels(workers) {
  const part = (id, fromEnd) => id.replace(/\.sock$/, "").split(/[^a-z0-9]+/i).at(-fromEnd) ?? "";
  const choices = [1, 2].map((fromEnd) => workers.map(({ id }) => part(id, fromEnd).slice(-5)));
  return choices.find((all) => new Set(all).size === all.length) ?? workers.map((_, index) => index + 1);
}

function tile(worker, label, { places, scale, selected, tabStop }) {
  const [key, state] = [workerKey(worker), condition(worker)];
  const [sign, tone] = STYLES[state] ?? STYLES.unknown;
  const place = places.get(key);
  const role = { member: ", in the footprint", pinned: ", the tenant is kept here" }[place] ?? "";
  const description = `${worker.id}: ${state}, ${load(worker)}${role}`;
  const attributes = {
    class: "tile",
    "data-key": key,
    "data-state": state,
    "data-tone": tone,
    "data-sign": sign,
    "data-load": Math.min(LOAD_STEPS, Math.ceil((LOAD_STEPS * taken(worker)) / (worker.capacity_is_minimum ? scale : worker.capacity))),
    "data-place": place,
    "aria-label": description,
    "aria-pressed": String(key === selected),
    title: description,
    tabindex: key === tabStop ? 0 : -1,
  };
  return h("button", attributes, label);
}

function layerRow([key, workers], display) {
  const { pool, layer } = workers[0];
  const name = display.hasPools ? `${pool} / ${layer}` : layer;
  const live = workers.filter(inService).length;
  const texts = display.isLabelled ? labels(workers) : [];
  const tiles = workers.map((worker, index) => display.shown.has(worker) && tile(worker, texts[index], display));
  return h(
    "div",
    { class: "layer", "data-key": key, role: "group", "aria-label": `Layer ${name}` },
    h("span", { class: "name", title: name }, name),
    h("div", { class: "tiles" }, tiles),
    h("span", { class: live < workers.length ? "bad" : "quiet", title: "In service" }, `${live}/${workers.length}`),
  );
}

function legend(workers, places) {
  const sample = (text, attributes) => h("li", {}, h("span", { class: "tile", ...attributes }), text);
  const ofState = (state, text = state, more = {}) =>
    sample(text, { "data-state": state, "data-sign": STYLES[state][0], "data-tone": STYLES[state][1], ...more });
  const states = new Set(["stalled", "down", "drained", ...workers.map(condition)]);
  return h(
    "ul",
    { class: "legend", "aria-label": "Legend" },
    ofState("up", "up, filled by load", { "data-load": 5 }),
    Object.keys(STYLES).map((state) => state !== "up" && states.has(state) && ofState(state)),
    places.size > 0 && ofState("up", "footprint", { "data-place": "member" }),
    [...places.values()].includes("pinned") && ofState("up", "kept here", { "data-place": "pinned" }),
  );
}

export function gridView({ workers, tenant, selected, cursor }) {
  if (!workers?.length) return quiet(workers ? "There are no workers yet." : "Loading…");
  const footprint = tenant?.detail?.workers ?? [];
  const places = new Map(footprint.map((worker) => [workerKey(worker), worker.pinned ? "pinned" : "member"]));
  const urgency = (worker) => 2 * places.has(workerKey(worker)) + (condition(worker) !== "up");
  const isCut = workers.length > MAX_TILES;
  const drawn = isCut ? workers.toSorted((a, b) => urgency(b) - urgency(a)).slice(0, MAX_TILES) : workers;
  const display = {
    places,
    selected,
    shown: new Set(drawn),
    tabStop: drawn.some((worker) => workerKey(worker) === cursor) ? cursor : workerKey(drawn[0]),
    scale: workers.reduce((most, worker) => Math.max(most, taken(worker)), LEAST_SCALE),
    isLabelled: workers.length <= MAX_LABELLED,
    hasPools: workers.some((worker) => worker.pool !== workers[0].pool),
  };
  const layers = [...Map.groupBy(workers, ({ pool, layer }) => JSON.stringify([pool, layer]))];
  const rows = layers.filter(([, members]) => members.some((worker) => display.shown.has(worker)));
  return [
    h(
      "div",
      { class: "layers", "data-labelled": display.isLabelled, "data-lit": places.size > 0 },
      rows.map((layer) => layerRow(layer, display)),
    ),
    legend(drawn, places),
    isCut && quiet(`${number(MAX_TILES)} of ${counted(workers.length, "worker")} are drawn, those in trouble first.`),
  ];
}
