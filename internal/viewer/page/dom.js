// Strings only ever become text nodes, so a name from a recording cannot be markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} [attributes]
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  fill(element, ...children);
  return element;
}

/**
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
}

/**
 * @param {Child} label
 * @param {() => void} action
 * @param {Record<string, string>} [attributes]
 */
export function button(label, action, attributes = {}) {
  const element = el('button', { type: 'button', ...attributes }, label);
  element.addEventListener('click', action);
  return element;
}

const tooltip = el('div', { class: 'tooltip', role: 'tooltip', hidden: '' });

/**
 * @param {{clientX: number, clientY: number}} pointer
 * @param {string} title
 * @param {Child[]} lines
 */
export function showTooltip({ clientX, clientY }, title, ...lines) {
  fill(tooltip, el('strong', {}, title), ...lines.map((line) => line && el('div', {}, line)));
  tooltip.hidden = false;
  document.body.append(tooltip);
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  tooltip.style.left = `${Math.max(Math.min(clientX + 14, innerWidth - width - 8), 0)}px`;
  tooltip.style.top = `${clientY + height + 24 < innerHeight ? clientY + 18 : clientY - height - 10}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}

/**
 * Reports whether a key is meant for the browser or for a field, and so is no shortcut.
 * @param {KeyboardEvent} event
 */
export function isTaken(event) {
  const { target } = event;
  return event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented ||
    target instanceof HTMLInputElement || target instanceof HTMLSelectElement || document.querySelector('dialog[open]') !== null;
}
