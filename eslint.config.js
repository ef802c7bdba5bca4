import js from '@eslint/js';
import globals from 'globals';

export default [
  { ignores: ['**/testdata/**'] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      'eqeqeq': 'error',
      'no-eval': 'error',
      'no-var': 'error',
      'prefer-const': 'error',
      // Names from a recording must stay text.
      'no-restricted-properties': ['error', { property: 'innerHTML' }, { property: 'outerHTML' }, { property: 'insertAdjacentHTML' }],
    },
  },
  { files: ['internal/viewer/browser/**'], languageOptions: { globals: globals.node } },
];
