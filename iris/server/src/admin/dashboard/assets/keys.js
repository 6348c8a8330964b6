// The keyboard. The grid is one tab stop however many workers it has, and arrows move within it.

import { byId } from "./dom.js";
import { selectTenant } from "./search.js";
import { state, update } from "./state.js";

/** The tile that lies nearest in the row above (-1) or below (1). */
function across(tiles, from, direction) {
  const here = from.getBoundingClientRect();
  const distance = (tile) => {
    const { top, left } = tile.getBoundingClientRect();
    const ahead = (top - here.top) * direction;
    return ahead < here.height / 2 ? Infinity : ahead * innerWidth + Math.abs(left - here.left);
  };
  const distances = tiles.map(distance);
  const least = Math.min(...distances);
  return least < Infinity ? tiles[distances.indexOf(least)] : null;
}

const MOVES = {
  ArrowLeft: (tiles, from) => tiles[tiles.indexOf(from) - 1],
  ArrowRight: (tiles, from) => tiles[tiles.indexOf(from) + 1],
  ArrowUp: (tiles, from) => across(tiles, from, -1),
  ArrowDown: (tiles, from) => across(tiles, from, 1),
  Home: (tiles) => tiles[0],
  End: (tiles) => tiles.at(-1),
};

function moveInGrid(event) {
  const move = MOVES[event.key];
  if (!move || event.altKey || !event.target.matches("button.tile")) return;
  event.preventDefault();
  const tile = move([...byId("grid").querySelectorAll("button.tile")], event.target);
  if (!tile) return;
  tile.focus();
  update({ cursor: tile.dataset.key });
}

function shortcut(event) {
  if (byId("command").open || event.ctrlKey || event.metaKey) return;
  if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    byId("search").elements.tenant.focus();
    byId("search").elements.tenant.select();
  } else if (event.key === "Escape") {
    if (state.selected) update({ selected: null });
    else if (state.searched) selectTenant(null);
  }
}

export function startKeys() {
  byId("grid").addEventListener("keydown", moveInGrid);
  addEventListener("keydown", shortcut);
}
