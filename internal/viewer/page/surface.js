import { el, hideTooltip } from './dom.js';
import { ink } from './theme.js';

export const rowHeight = 18;
export const fontFamily = 'system-ui, sans-serif';

/** A canvas that fills its element, and scrolls over content of any height. */
export class Surface {
  /**
   * @param {string} label
   * @param {(pen: CanvasRenderingContext2D) => void} paint
   */
  constructor(label, paint) {
    this.paint = paint;
    this.canvas = el('canvas');
    this.content = el('div', {}, this.canvas);
    this.element = el('div', { class: 'surface', tabindex: '0', role: 'application', 'aria-label': label }, this.content);
    this.width = 0;
    this.height = 0;
    this.isDue = false;
    new ResizeObserver(() => this.redraw()).observe(this.element);
    addEventListener('themechange', () => this.redraw());
    this.element.addEventListener('scroll', () => this.redraw());
    this.element.addEventListener('pointerleave', hideTooltip);
  }

  get top() {
    return this.element.scrollTop;
  }

  /** @param {number} height */
  setContentHeight(height) {
    this.content.style.height = `${height}px`;
    this.redraw();
  }

  /**
   * Scrolls as little as shows a part of the content.
   * @param {number} top
   * @param {number} bottom
   */
  reveal(top, bottom) {
    this.element.scrollTop = Math.min(Math.max(this.top, bottom - this.element.clientHeight), top);
  }

  /** @param {MouseEvent} event */
  pointOf(event) {
    const box = this.canvas.getBoundingClientRect();
    return { x: event.clientX - box.left, y: event.clientY - box.top };
  }

  redraw() {
    if (this.isDue) return;
    this.isDue = true;
    requestAnimationFrame(() => {
      this.isDue = false;
      this.width = this.element.clientWidth;
      this.height = this.element.clientHeight;
      const pen = this.canvas.getContext('2d');
      if (!pen || !this.width || !this.height) return;
      this.canvas.width = Math.round(this.width * devicePixelRatio);
      this.canvas.height = Math.round(this.height * devicePixelRatio);
      this.canvas.style.width = `${this.width}px`;
      this.canvas.style.height = `${this.height}px`;
      pen.scale(devicePixelRatio, devicePixelRatio);
      pen.textBaseline = 'middle';
      pen.font = `12px ${fontFamily}`;
      this.paint(pen);
    });
  }
}

/**
 * Writes as much of a name as fits in a bar. Of module+0xOFFSET, the end tells more.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} name
 * @param {number} left
 * @param {number} right
 * @param {number} top
 */
export function writeLabel(pen, name, left, right, top) {
  const room = right - left - 8;
  if (room < 26) return;
  const fits = Math.floor(name.length * room / pen.measureText(name).width);
  if (fits < name.length) {
    const offset = /\+0x[0-9a-f]+$/.exec(name)?.[0] ?? '';
    if (offset.length > fits + 1) return;
    const head = name.slice(0, Math.max(fits - 1 - offset.length, 0));
    name = head.length > 2 || !offset ? `${head}…${offset}` : offset;
  }
  pen.fillStyle = ink.label;
  pen.fillText(name, left + 4, top + rowHeight / 2, room);
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {number} left
 * @param {number} right
 * @param {number} top
 * @param {number} height
 */
export function outline(pen, left, right, top, height) {
  pen.strokeStyle = ink.text;
  pen.lineWidth = 2;
  pen.strokeRect(left, top, Math.max(right - left, 1), height - 1);
}
