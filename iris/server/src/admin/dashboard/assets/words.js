// How numbers, times and states are put to the reader. Each state has a sign as well as a colour.

import { h } from "./dom.js";

export const number = (value, digits = 0) => value.toLocaleString("en", { maximumFractionDigits: digits });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (part, whole) => `${number(whole ? (100 * part) / whole : 0, 1)}%`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const quiet = (...text) => h("p", { class: "quiet" }, text);

const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

/** In the reader's zone, with the day unless that is today. */
export function time(text) {
  const date = new Date(text);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${DAY.format(date)}, `;
  return h("time", { datetime: text, title: text }, day + CLOCK.format(date));
}

/** The states of workers and of the accused, as a sign and a tone. */
export const STYLES = {
  up: ["", "good"],
  slow: ["▾", "warn"],
  ramping: ["↗", "warn"],
  stalled: ["!", "bad"],
  failing: ["≠", "bad"],
  down: ["✕", "bad"],
  drained: ["‖", "idle"],
  unready: ["○", "idle"],
  terminating: ["↘", "idle"],
  unknown: ["?", "idle"],
  normal: ["✓", "good"],
  suspect: ["?", "warn"],
  quarantined: ["■", "bad"],
  spared: ["□", "warn"],
  probation: ["◐", "idle"],
};

export function badge(name) {
  const [sign, tone] = STYLES[name] ?? STYLES.unknown;
  return h("span", { class: "badge", "data-tone": tone }, h("span", { "aria-hidden": "true" }, sign || "✓"), name);
}

/** Where there is no room for the word. */
export function smallBadge(name) {
  const [sign, tone] = STYLES[name] ?? STYLES.unknown;
  return h("span", { class: "badge", "data-tone": tone, role: "img", "aria-label": name, title: name }, sign);
}

/** A worker's state, telling those apart that are up but get less than their share. */
export const condition = (worker) => (worker.state === "up" && worker.share < 0.9 ? "slow" : worker.state);
export const inService = (worker) => !["down", "failing", "drained", "unready"].includes(worker.state);

export function load({ in_flight, capacity, capacity_source, capacity_is_minimum, streams }) {
  const kind = capacity_source === "learned" ? "learned slots" : "slots";
  const slots = capacity_is_minimum
    ? `${in_flight} in flight, capacity at least ${capacity}`
    : `${in_flight} of ${capacity} ${kind} taken`;
  return streams ? `${slots}, ${counted(streams, "stream")}` : slots;
}

export const tenantFragment = (name) => `#${new URLSearchParams({ tenant: name })}`;
export const tenantLink = (name) => h("a", { class: "name", href: tenantFragment(name), title: name }, name);
