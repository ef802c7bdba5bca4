/** @import {Func, Profile} from './types.js' */
import { el, hideTooltip, showTooltip } from './dom.js';
import { counted, percent, shortName } from './format.js';
import { Surface, outline, rowHeight, writeLabel } from './surface.js';
import { colorOf, ink } from './theme.js';

/**
 * @typedef {object} Flame a function under a chain of callers
 * @property {number} func -1 in the root
 * @property {number} depth
 * @property {number} start how much of the total lies to its left
 * @property {number} calls
 * @property {number} self
 * @property {number} total
 * @property {Flame | null} parent
 * @property {Flame[]} children
 */

/** @param {Profile} profile */
function growFlames({ nodes, total, calls }) {
  /** @type {Flame} */
  const root = { func: -1, depth: 0, start: 0, calls, self: 0, total, parent: null, children: [] };
  const chain = [root];
  for (let i = 0; i < nodes.length; i += 5) {
    const parent = chain[nodes[i]];
    const elder = parent.children.at(-1);
    /** @type {Flame} */
    const flame = {
      func: nodes[i + 1], depth: nodes[i] + 1, start: elder ? elder.start + elder.total : parent.start,
      calls: nodes[i + 2], self: nodes[i + 3], total: nodes[i + 4], parent, children: [],
    };
    parent.children.push(flame);
    chain[flame.depth] = flame;
  }
  return root;
}

/** A flame graph that hangs from its root, as the timeline does. */
export class FlameGraph {
  /** @param {Func[]} functions */
  constructor(functions) {
    this.functions = functions;
    this.surface = new Surface('Flame graph. Arrow keys move, Enter zooms in, Escape zooms out.', (pen) => this.paint(pen));
    this.status = el('div', { class: 'status', 'aria-live': 'polite' });
    this.element = el('div', { class: 'flame' }, this.surface.element, this.status);
    /** @type {Profile} */
    this.profile = { sampled: false, total: 0, calls: 0, threads: 0, nodes: [], omitted: 0, costs: [] };
    this.root = this.zoomed = this.current = growFlames(this.profile);
    /** @type {((func: number) => boolean) | null} */
    this.matches = null;
    const { canvas, element } = this.surface;
    canvas.addEventListener('pointermove', (event) => this.hover(event));
    canvas.addEventListener('click', (event) => this.zoom(this.flameAt(event) ?? this.zoomed));
    element.addEventListener('keydown', (event) => this.press(event));
  }

  /** @param {Profile} profile */
  show(profile) {
    this.profile = profile;
    this.root = growFlames(profile);
    this.zoom(this.root);
  }

  /** @param {((func: number) => boolean) | null} matches which functions stand out */
  highlight(matches) {
    this.matches = matches;
    this.surface.redraw();
  }

  /** @param {Flame} flame */
  zoom(flame) {
    this.zoomed = flame;
    hideTooltip();
    // Only what is wide enough to be seen is worth scrolling to.
    let depth = 0;
    this.visit(2000, (shown) => { depth = Math.max(depth, shown.depth); });
    this.surface.setContentHeight((depth + 1) * rowHeight + 4);
    this.moveTo(flame);
  }

  /** @param {Flame} flame */
  moveTo(flame) {
    this.current = flame;
    const { omitted } = this.profile;
    const hint = `Click a function to zoom in.${omitted ? ` Stacks of up to ${this.amount(omitted)} are left out.` : ''}`;
    this.status.textContent = flame.parent ? [this.functions[flame.func].name, ...this.describe(flame)].join(' · ') : hint;
    this.surface.reveal(flame.depth * rowHeight, (flame.depth + 1) * rowHeight);
    this.surface.redraw();
  }

  /** @param {number} n */
  amount(n) {
    return counted(n, this.profile.sampled ? 'sample' : 'instruction');
  }

  /** @param {Flame} flame */
  describe({ func, total, self, calls }) {
    const { sampled, total: all } = this.profile;
    return [
      this.functions[func].module, `${this.amount(total)} (${percent(total, all)})`,
      `${percent(self, all)} in itself`, sampled ? '' : counted(calls, 'call'),
    ].filter(Boolean);
  }

  /**
   * Visits the flames that can be seen at a width, with their edges.
   * @param {number} width
   * @param {(flame: Flame, left: number, right: number) => void} visit
   */
  visit(width, visit) {
    const scale = width / Math.max(this.zoomed.total, 1);
    for (const todo = [this.root]; todo.length > 0;) {
      const flame = /** @type {Flame} */ (todo.pop());
      const start = (flame.start - this.zoomed.start) * scale;
      const left = Math.max(start, 0);
      const right = Math.min(start + flame.total * scale, width);
      if (right - left < 0.3) continue;
      visit(flame, left, right);
      for (const child of flame.children) todo.push(child);
    }
  }

  /** @param {CanvasRenderingContext2D} pen */
  paint(pen) {
    const { width, height, top: scrolled } = this.surface;
    if (this.root.total === 0) {
      pen.fillStyle = ink.muted;
      pen.fillText('Nothing ran here.', 12, 20);
    }
    let outlineCurrent = () => {};
    this.visit(width, (flame, left, right) => {
      const top = flame.depth * rowHeight - scrolled;
      if (top < -rowHeight || top > height) return;
      const func = this.functions[flame.func];
      pen.globalAlpha = (this.matches ? func && this.matches(flame.func) : flame.depth >= this.zoomed.depth) ? 1 : 0.35;
      pen.fillStyle = func ? colorOf(func) : ink.line;
      pen.fillRect(left, top, right - left > 2 ? right - left - 1 : right - left, rowHeight - 1);
      pen.globalAlpha = Math.max(pen.globalAlpha, 0.7);
      writeLabel(pen, func ? shortName(func) : `all: ${this.amount(flame.total)}`, left, right, top);
      if (flame === this.current && func) outlineCurrent = () => outline(pen, left, right, top, rowHeight);
    });
    pen.globalAlpha = 1;
    outlineCurrent();
  }

  /** @param {MouseEvent} event */
  flameAt(event) {
    const { x, y } = this.surface.pointOf(event);
    const depth = Math.floor((y + this.surface.top) / rowHeight);
    const at = this.zoomed.start + x / this.surface.width * this.zoomed.total;
    /** @type {Flame | undefined} */
    let flame = this.root;
    while (flame && flame.depth < depth) flame = flame.children.find((child) => child.start <= at && at < child.start + child.total);
    return flame;
  }

  /** @param {PointerEvent} event */
  hover(event) {
    const flame = this.flameAt(event);
    this.surface.canvas.style.cursor = flame ? 'pointer' : '';
    if (flame?.parent) showTooltip(event, this.functions[flame.func].name, ...this.describe(flame));
    else hideTooltip();
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { current } = this;
    const siblings = current.parent?.children ?? [];
    const index = siblings.indexOf(current);
    const moves = { ArrowUp: current.parent, ArrowDown: current.children[0], ArrowLeft: siblings[index - 1], ArrowRight: siblings[index + 1] };
    if (event.key in moves) {
      const next = moves[/** @type {keyof typeof moves} */ (event.key)];
      if (next && next.depth <= this.zoomed.depth) this.zoom(next);
      else if (next) this.moveTo(next);
    } else if (event.key === 'Enter') {
      this.zoom(current);
    } else if (event.key === 'Escape' && this.zoomed !== this.root) {
      this.zoom(this.root);
    } else {
      return;
    }
    event.preventDefault();
  }
}
